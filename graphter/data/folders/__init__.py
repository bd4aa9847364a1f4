"""Finding a folder's shapes, and their classes and splits."""
