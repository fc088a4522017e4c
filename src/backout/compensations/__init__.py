"""How each kind of change is recorded and undone."""
