# MNIST from 1,000 labels, with the other training images unlabelled, against the same network without pretraining.
data:
  train: mnist
  max_labels: 1000
  valid_fraction: 0
model:
  hidden: [500, 2500]
stages:
  - pretrain:
      method: cd
      epochs: 8
      layers:
        - {weight_decay: 0.001}
        # A wide, sparse layer holds prototypes of whole shapes, which few labels suffice to name.
        - {weight_decay: 0.0001, learning_rate: 0.015, sparsity_target: 0.01, sparsity_cost: 100}
  - finetune:
      epochs: 100
      frozen_layers: 2
      dropout: 0.5
      input_dropout: 0.3
      learning_rate: 0.005
      weight_decay: 0.00001
      compare: true
  - evaluate: {likelihood: false}
