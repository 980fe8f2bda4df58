# The 784-500-2000 DBN of Salakhutdinov and Murray (2008) on sampled MNIST, built on runs/mnist-rbm.
# Unlike the paper it uses persistent chains, Adam and centering, and its top RBM starts as the first one upside down.
data:
  train: mnist
  binarize: sample
  valid_fraction: 0.02
model:
  hidden: [500, 2000]
  start_from: runs/mnist-rbm
stages:
  - pretrain: {method: pcd, propagate: samples, epochs: 20, gibbs_steps: 5, learning_rate: 0.001, momentum: 0, weight_decay: 0.00004}
  - evaluate: {importance_samples: 1}    # the paper's variational bound
  - evaluate: {importance_samples: 100}
  - sample: {n: 100}
