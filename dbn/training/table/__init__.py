"""Fitting the table model: the shapes of its columns, then its groups, then its hidden units."""
