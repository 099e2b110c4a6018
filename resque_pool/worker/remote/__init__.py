"""The fetcher for workers in other languages, which a runner serves from its own process."""
