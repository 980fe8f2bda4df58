# A convolutional DBN on MNIST: it draws each digit, and is then fine-tuned beside its twin without pretraining.
# Lee et al. (2009) feed larger filters to a support vector machine. No image is shifted, distorted or perturbed here.
data:
  train: mnist
  valid_fraction: 0
model:
  hidden:
    - {filters: 32, kernel: 7, pool: 2}
    - {filters: 64, kernel: 4, pool: 2}
    - 1500
  labels: true
stages:
  - pretrain:
      layers:
        - {}
        - {epochs: 2}
        - {epochs: 10, learning_rate: 0.004, momentum: 0, sparsity_target: 0.03, weight_decay: 0.00002}
  - updown: {epochs: 3, learning_rate: 0.0015, momentum: 0, weight_decay: 0, discriminative_weight: 5}
  - sample: {n: 500}
  - finetune: {epochs: 10, dropout: 0.3, adversarial: 0, learning_rate: 0.002, weight_decay: 0, compare: true}
  - evaluate: {likelihood: false}
