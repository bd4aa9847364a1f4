"""A sweep's result for people: in the terminal, and as a page with plots."""
