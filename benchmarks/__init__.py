"""Backout beside its baselines. docs/reference/performance.md has the method and the figures."""
