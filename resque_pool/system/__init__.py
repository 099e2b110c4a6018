"""The process table, tags, titles, locks and logs."""
