"""Layers, encoders, a model with its head, and their files."""
