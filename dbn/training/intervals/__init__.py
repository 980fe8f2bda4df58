"""Calibrating prediction intervals: errors on held-out rows, and how they depend on the row."""
