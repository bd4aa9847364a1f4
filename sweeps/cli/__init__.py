"""The `graphter-sweep` command."""
