"""What the worker does for activities and for its socket: admit, capture, run, plan and undo."""
