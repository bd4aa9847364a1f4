"""A module for each file format. Its `read` gives a `Geometry`, or raises `MalformedError`."""
