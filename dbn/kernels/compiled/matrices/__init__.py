"""Products with a packed weight matrix, and its update."""
