"""Whole updates of training, as programs of several launches."""
