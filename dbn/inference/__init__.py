"""Questions to a trained model: likelihoods, conditionals, explanations and diagnostics."""
