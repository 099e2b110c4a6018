"""The built-in worker. Nothing here imports Twisted."""
