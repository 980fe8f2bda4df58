# The DBM of runs/mnist-dbm, fine-tuned as a classifier whose input is the image with the mean-field top layer.
# Unlike Salakhutdinov and Hinton (2009) it uses Adam, centering and dropout, in place of conjugate gradients.
data:
  train: mnist
  valid_fraction: 0    # the settings were chosen with 10,000 images held out
model:
  start_from: runs/mnist-dbm
stages:
  - finetune: {epochs: 100, dropout: 0.3, input_dropout: 0.45, learning_rate: 0.0025, weight_decay: 0}
  - evaluate: {likelihood: false}
