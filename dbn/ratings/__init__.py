"""The recommender: from a long file of users, items and ratings to predictions and top-n lists."""
