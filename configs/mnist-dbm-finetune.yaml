# The DBM of runs/mnist-dbm, fine-tuned as a classifier whose input is the image with the mean-field top layer.
# Unlike Salakhutdinov and Hinton (2009) it uses Adam, centering and dropout, in place of conjugate gradients.
data:
  train: mnist
  valid_fraction: 0
model:
  start_from: runs/mnist-dbm
stages:
  - finetune: {epochs: 40, dropout: 0.4, input_dropout: 0.4, learning_rate: 0.001, weight_decay: 0}
  - evaluate: {likelihood: false}
