# The 784-500-500-2000 network of Hinton and Salakhutdinov (2006), fine-tuned, beside its twin without pretraining.
# Unlike the papers it uses Adam, centering, adversarial images and far fewer epochs, and pretrains a sparse top layer with labels.
data:
  train: mnist
  valid_fraction: 0    # the settings were chosen with 10,000 images held out
model:
  hidden: [500, 500, 2000]
  labels: true
stages:
  - pretrain:
      method: cd
      epochs: 15
      weight_decay: 0.0002
      layers:
        - {}
        - {}
        - {epochs: 10, learning_rate: 0.004, sparsity_target: 0.03, weight_decay: 0.00005}
  - finetune: {epochs: 30, adversarial: 2, input_dropout: 0.15, learning_rate: 0.003, weight_decay: 0, compare: true}
  - evaluate: {likelihood: false}
