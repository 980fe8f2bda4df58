# The 2006 hybrid DBN on all of MNIST, in minutes: greedy, then up-down.
data:
  train: mnist
  valid_fraction: 0.02
model:
  hidden: [500, 500, 2000]
  labels: true
stages:
  - pretrain: {epochs: 10, layers: [{}, {}, {epochs: 15}]}
  - updown: {epochs: 15, method: pcd}
  - evaluate
  - sample: {n: 100}
