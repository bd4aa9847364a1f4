"""Sources of shapes, their preparation and their splits."""
