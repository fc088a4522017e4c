"""The rows and schema of a SQLite database in the workspace."""
