"""The `graphter` command: thin shells over the package's functions."""
