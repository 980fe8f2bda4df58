"""Checkpoints, and how those of older formats are read."""
