"""Settings and the pool file, read into frozen values."""
