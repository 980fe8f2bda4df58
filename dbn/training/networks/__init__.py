"""Training a model that has been unrolled into a feed-forward network."""
