"""What every family of changes has in common."""
