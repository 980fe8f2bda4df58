# A two-layer DBN on sampled digits, with its bound beside the likelihood of its first RBM.
data:
  train: digits
  binarize: sample
model:
  hidden: [16, 64]
stages:
  - pretrain: {method: pcd, epochs: 400, gibbs_steps: 5, propagate: samples}
  - evaluate: {method: bound, first_rbm: true}
