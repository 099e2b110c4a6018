"""A Python worker that runs many jobs at once, in one child."""
