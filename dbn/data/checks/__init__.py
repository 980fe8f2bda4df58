"""Whether rows are data at all, and still the same data."""
