"""The transformations that pretraining applies to a cloud's points, a file for each, and augmentation."""
