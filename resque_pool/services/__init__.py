"""The manager's parts, each a Twisted service."""
