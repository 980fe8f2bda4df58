# The 784-500-1000 deep Boltzmann machine of Salakhutdinov and Hinton (2009) on sampled MNIST, grown from runs/mnist-rbm.
# Unlike the paper it uses Adam and centering, has no doubled pretraining, and draws the training pixels anew each epoch.
data:
  train: mnist
  binarize: sample
  valid_fraction: 0.02
model:
  hidden: [500, 1000]
  start_from: runs/mnist-rbm
stages:
  - dbm: {epochs: 54, gibbs_steps: [5, 5, 10], learning_rate: 0.002}
  - evaluate: {reverse_rows: 100}
  - sample: {n: 100}
