"""Turns the events of agents' hooks into tasks, turns and steps."""
