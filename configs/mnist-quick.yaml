# The 2006 hybrid DBN on all of MNIST, in minutes: greedy, then up-down.
# Unlike the paper it uses Adam, centering, a sparse top layer, and persistent chains in up-down.
data:
  train: mnist
  valid_fraction: 0.02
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
        - {epochs: 12, learning_rate: 0.004, sparsity_target: 0.03, weight_decay: 0.00005}
  - updown: {epochs: 45, gibbs_steps: [10, 15], learning_rate: 0.001, weight_decay: 0}
  - evaluate
  - sample: {n: 100}
