"""Frozen, versioned payloads, and the errors that every layer shares."""
