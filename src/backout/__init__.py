"""Per-step undo for what AI agents do to files and infrastructure."""
