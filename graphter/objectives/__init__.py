"""The losses that pretraining minimises, a file for each."""
