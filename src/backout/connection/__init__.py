"""The plumbing between a process and its home or Temporal: connecting, messages and history."""
