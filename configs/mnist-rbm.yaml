# The RBM with 500 hidden units of Salakhutdinov and Murray (2008), on sampled MNIST.
# Unlike the paper it uses persistent chains, Adam and centering, and draws the training pixels anew each epoch.
data:
  train: mnist
  binarize: sample
  valid_fraction: 0.02
model:
  hidden: [500]
stages:
  - pretrain: {method: pcd, epochs: 200, gibbs_steps: [3, 5, 10], learning_rate: 0.008, momentum: 0, weight_decay: 0.00004}
  - evaluate: {reverse_rows: 100}
  - sample: {n: 100}
