# The 784-500-1000 deep Boltzmann machine of Salakhutdinov and Hinton (2009) on sampled MNIST, grown from runs/mnist-rbm.
# Unlike the paper it uses Adam and centering, has no doubled pretraining, samples the hidden layers for the first third of
# training, and draws the training pixels anew each epoch.
data:
  train: mnist
  binarize: sample
  valid_fraction: 0.02
model:
  hidden: [500, 1000]
  start_from: runs/mnist-rbm
stages:
  - dbm:
      epochs: 24
      clamped_steps: [1, 0, 0]
      gibbs_steps: [3, 5, 10]
      max_iterations: 5
      learning_rate: 0.0007
      momentum: 0
      weight_decay: 0.00005
  - evaluate: {reverse_rows: 100}
  - sample: {n: 100}
