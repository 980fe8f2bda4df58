# The 784-1000-500-250-30 autoencoder of Hinton and Salakhutdinov (2006).
# Unlike the paper it uses Adam and centering, in place of momentum and conjugate gradients, and far fewer epochs.
data:
  train: mnist
  valid_fraction: 0.02
model:
  hidden: [1000, 500, 250, {size: 30, units: gaussian}]
stages:
  - pretrain: {method: cd, epochs: 5, weight_decay: 0.0002}
  - autoencoder: {epochs: 40}
  - evaluate: {likelihood: false}
