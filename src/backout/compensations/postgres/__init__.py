"""PostgreSQL: the rows and the schema of a registered database."""
