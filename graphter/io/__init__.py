"""Local and S3 paths, and files that are written atomically and carry a version."""
