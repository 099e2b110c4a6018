"""Each page, as a function from a visit to the values for its template."""
