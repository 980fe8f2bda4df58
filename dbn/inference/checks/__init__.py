"""Whether a trained model is healthy, and its samples faithful."""
