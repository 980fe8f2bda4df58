# The DBM of runs/mnist-dbm, fine-tuned as a classifier whose input is the image with the mean-field top layer.
# Unlike Salakhutdinov and Hinton (2009) it uses Adam, centering and adversarial images, in place of conjugate gradients.
data:
  train: mnist
  valid_fraction: 0    # the settings are those of mnist-finetune
model:
  start_from: runs/mnist-dbm
stages:
  - finetune: {epochs: 30, adversarial: 2, input_dropout: 0.15, learning_rate: 0.003, weight_decay: 0}
  - evaluate: {likelihood: false}
