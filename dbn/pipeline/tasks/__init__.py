"""The kinds of run, one a file: how each reads its data and builds its model."""
