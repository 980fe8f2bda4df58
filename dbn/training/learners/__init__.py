"""How one RBM learns from a batch: one learner a file."""
