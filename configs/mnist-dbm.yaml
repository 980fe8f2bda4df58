# The 784-500-1000 deep Boltzmann machine of Salakhutdinov and Hinton (2009), on sampled MNIST.
# Unlike the paper it uses Adam and centering, pretrains only briefly, and draws the training pixels anew each epoch.
data:
  train: mnist
  binarize: sample
  valid_fraction: 0.02
model:
  hidden: [500, 1000]
stages:
  - pretrain: {epochs: 5}
  - dbm: {epochs: 120, gibbs_steps: [5, 5, 10]}
  - evaluate
  - sample: {n: 100}
