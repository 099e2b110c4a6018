"""The dashboard, which is a process of its own."""
