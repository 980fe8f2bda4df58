# An RBM with 200 hidden units as a density model of binary rows.
# Change data.train, and choose weight_decay with evaluate.split=valid: the best one differs widely between data sets.
data:
  train: mushrooms    # a file, a folder with train, valid and test files, or such a folder's name in $DBN_DATA/density
model:
  hidden: [200]
stages:
  - pretrain: {method: pcd, epochs: 600, gibbs_steps: 10, batch_size: 100, chains: 200, learning_rate: 0.004, weight_decay: 0.0001}
  - evaluate
