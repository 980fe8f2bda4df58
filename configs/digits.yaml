# A hybrid DBN on 8×8 digits, offline, in under a minute.
data:
  train: digits
model:
  hidden: [128, 256]
  labels: true
stages:
  - pretrain
  - updown
  - evaluate
  - sample: {n: 100}
