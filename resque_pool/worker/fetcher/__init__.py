"""The fetcher: the process that drives the workers of a Ruby or PHP app."""
