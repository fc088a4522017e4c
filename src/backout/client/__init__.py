"""The Python API, and all that speaks to Temporal from outside a workflow."""
