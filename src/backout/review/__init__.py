"""Reviewing recorded work: notes, prompts, evals, runbooks, snapshots and records."""
