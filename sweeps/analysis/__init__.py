"""What the records show: rankings, intervals, verdicts and importances. Nothing here writes anything."""
