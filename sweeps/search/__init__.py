"""What to run next, and what to stop. Each decision is a function of the records, so a replay can make it too."""
