"""A home's store, encrypted in S3-compatible storage. docs/design/storage.md has the format."""
