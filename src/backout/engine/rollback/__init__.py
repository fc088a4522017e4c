"""A rollback, from discovery to its report. `stages` has the order."""
