"""The parts of a contrastive update that are worked out by hand."""
