"""Whole runs in their folders: `pretrain` and `probe`."""
