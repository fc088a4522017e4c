"""What is written about recorded work: diffs, notes, prompts, evals and records."""
