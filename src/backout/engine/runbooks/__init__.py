"""Carrying out the runbook runs that this home registered."""
