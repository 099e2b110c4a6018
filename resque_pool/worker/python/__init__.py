"""The Python runner, and its job API."""
