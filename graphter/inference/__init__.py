"""Answers for new shapes: embeddings, similar shapes, classes, parts and scores."""
