# The 784-500-1000 deep Boltzmann machine on sampled MNIST, in minutes.
data:
  train: mnist
  binarize: sample
  valid_fraction: 0.02
model:
  hidden: [500, 1000]
stages:
  - pretrain: {epochs: 5}
  - dbm: {epochs: 45}
  - evaluate
  - sample: {n: 100}
