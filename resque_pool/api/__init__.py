"""What a Python app uses to declare its jobs and hooks."""
