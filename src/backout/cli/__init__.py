"""The `backout` command."""
