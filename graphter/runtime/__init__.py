"""Devices, workers, memory, random numbers and progress."""
