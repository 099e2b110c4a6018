"""The resque-pool command."""
