"""Aligned proteins, RNA and DNA: their letters, and how alike they are."""
