# A deep Boltzmann machine on 8×8 digits, offline, with its bound before and after joint training.
data:
  train: digits
  binarize: sample    # a likelihood is of binary images, so train on those
model:
  hidden: [64, 64]
  labels: true
stages:
  - pretrain: {epochs: 50}
  - evaluate
  - dbm: {epochs: 100}
  - evaluate
  - sample: {n: 100}
