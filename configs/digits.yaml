# A hybrid DBN on 8×8 digits, offline, in under a minute.
data:
  train: digits
model:
  hidden: [128, 256]
  labels: true
stages:
  - pretrain: {method: cd, learning_rate: 0.02, weight_decay: 0}
  - updown: {method: pcd, epochs: 200, learning_rate: 0.004, weight_decay: 0}
  - evaluate
  - sample: {n: 100}
