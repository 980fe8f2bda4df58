# One RBM as a density model of binary rows. Change data.train and model.hidden.
data:
  train: nltcs    # a file, a folder with train, valid and test files, or such a folder's name in $DBN_DATA/density
model:
  hidden: [16]
stages:
  - pretrain: {method: pcd, epochs: 300, gibbs_steps: 10, batch_size: 100, chains: 200, learning_rate: 0.03, weight_decay: 0.0003}
  - evaluate
