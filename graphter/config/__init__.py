"""The tree of settings, its files and overrides, and the record of a run's settings."""
