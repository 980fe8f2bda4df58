"""Likelihoods, log Z and the scores of rows."""
