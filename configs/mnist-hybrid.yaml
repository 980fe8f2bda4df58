# The 784-500-500-2000 hybrid DBN of Hinton, Osindero and Teh (2006): greedy, then up-down, classified by free energy.
# Unlike the paper, its top RBM also follows the gradient of log p(label | the layer below). It uses Adam, centering,
# persistent chains and a sparse top layer, and a fifth of the epochs.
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
  - updown:
      epochs: 60
      gibbs_steps: [3, 6, 10]
      batch_size: 200
      chains: 100
      learning_rate: 0.002
      weight_decay: 0
      discriminative_weight: 300
  - evaluate
  - sample: {n: 100}
