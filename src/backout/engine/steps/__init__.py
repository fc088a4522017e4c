"""A step, from its admission to its result. `runner` has the order."""
