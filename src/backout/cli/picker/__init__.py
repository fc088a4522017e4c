"""The full-screen rollback picker. Import it only to open it, since Textual is slow to load."""
