"""The fetcher, and the runners' Python side. Nothing here imports Twisted."""
