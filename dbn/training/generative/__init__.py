"""Training a stack, a DBN and a DBM as densities."""
