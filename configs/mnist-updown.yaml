# The 784-500-500-2000 hybrid DBN of Hinton, Osindero and Teh (2006): greedy, then up-down, classified by free energy.
# Unlike the paper it uses Adam, centering, persistent chains and a sparse top layer, and a sixth of the epochs.
data:
  train: mnist
  valid_fraction: 0    # the settings were chosen with 10,000 images held out
model:
  hidden: [500, 500, 2000]
  labels: true
stages:
  - pretrain:
      method: cd
      epochs: 10
      weight_decay: 0.0002
      layers:
        - {}
        - {}
        - {learning_rate: 0.004, sparsity_target: 0.03, weight_decay: 0.00005}
  - updown: {epochs: 50, gibbs_steps: [3, 6], learning_rate: 0.003, momentum: 0, weight_decay: 0}
  - evaluate: {likelihood: false}
  - sample: {n: 100}
