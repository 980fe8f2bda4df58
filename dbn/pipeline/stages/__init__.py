"""The stages of a run on rows, one a file."""
