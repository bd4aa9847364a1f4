"""Running a frozen network over a split, and measuring it."""
