"""Likelihoods, sampled paths and filled gaps of series."""
