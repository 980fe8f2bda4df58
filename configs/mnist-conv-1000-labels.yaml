# Filters learned from all MNIST images without labels, then fine-tuned on 1,000, beside the twin without pretraining.
data:
  train: mnist
  max_labels: 1000
  valid_fraction: 0    # the settings were chosen with 10,000 images held out
model:
  hidden:
    - {filters: 32, kernel: 7, pool: 2}
    - {filters: 64, kernel: 4, pool: 2}
stages:
  - pretrain: {epochs: 2}
  - finetune: {epochs: 60, dropout: 0.5, input_dropout: 0.15, adversarial: 1.5, learning_rate: 0.006, compare: true}
  - evaluate: {likelihood: false}
