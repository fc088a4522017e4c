"""Runbooks: reviewed commands that a person runs, each as a recorded step."""
