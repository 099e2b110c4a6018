"""How each kind of worker starts, reports ready, takes orders and stops."""
