"""Training the models of a recommender."""
