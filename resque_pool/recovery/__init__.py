"""Stopping workers, and recovering the jobs of dead ones, with or without a manager."""
