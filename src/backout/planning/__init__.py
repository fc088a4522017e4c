"""Pure functions over the model: no I/O, no clock."""
