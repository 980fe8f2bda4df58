"""From a config to a run folder and a fitted model."""
