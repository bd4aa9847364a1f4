"""The built-in networks that `model.encoder` chooses among, a file for each."""
