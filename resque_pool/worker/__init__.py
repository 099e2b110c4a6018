"""The life of a job, and what drives it in each language. Nothing here imports Twisted."""
