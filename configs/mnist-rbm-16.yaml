# An RBM with 16 hidden units on sampled MNIST, whose likelihood is exact.
data:
  train: mnist
  binarize: sample
  valid_fraction: 0.02
model:
  hidden: [16]
stages:
  - pretrain: {method: pcd, epochs: 50, gibbs_steps: 5, learning_rate: 0.01, weight_decay: 0}
  - evaluate
