# One RBM as a density model of binary rows. Change data.train and model.hidden.
data:
  train: nltcs    # a folder with train, valid and test files, under $DBN_DATA/density
model:
  hidden: [16]
stages:
  - pretrain: {method: pcd, gibbs_steps: 10, batch_size: 200, chains: 200, learning_rate: 0.02, weight_decay: 0}
  - evaluate
