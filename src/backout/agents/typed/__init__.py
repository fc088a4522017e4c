"""Answers `/rollback`, which a person types in an agent."""
