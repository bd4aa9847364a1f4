"""What one run does on its workers: train, probe and score. Nothing here knows Ray."""
