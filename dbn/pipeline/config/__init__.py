"""From YAML text and overrides to a checked config."""
