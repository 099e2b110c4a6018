"""`make bench`: this pool and its peers, in turn, on one private Redis."""
