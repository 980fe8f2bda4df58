"""The models of a recommender. Users and items are numbers here."""
