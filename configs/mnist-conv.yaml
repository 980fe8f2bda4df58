# A convolutional DBN on MNIST: it draws each digit, and is then fine-tuned beside its twin without pretraining.
# Lee et al. (2009) feed larger filters to a support vector machine. No image is shifted, distorted or perturbed here.
data:
  train: mnist
  valid_fraction: 0
model:
  hidden:
    - {filters: 32, kernel: 7, pool: 2}
    - {filters: 64, kernel: 4, pool: 2}
    - 600
  labels: true
stages:
  - pretrain:
      layers:
        - {}
        - {epochs: 2}
        - {epochs: 10, learning_rate: 0.004, sparsity_target: 0.05, weight_decay: 0.00005}
  - updown: {epochs: 2}
  - sample: {n: 500}
  - finetune: {epochs: 12, dropout: 0.3, adversarial: 0, learning_rate: 0.003, weight_decay: 0, compare: true}
  - evaluate: {likelihood: false}
