"""Draws of whole layers, and Markov chains."""
