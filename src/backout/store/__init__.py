"""What a home keeps on disk: before-states, tickets and records."""
