# Reduce 8×8 digits to two numbers with a deep autoencoder, and compare with PCA. Offline.
data:
  train: digits
model:
  hidden: [128, 64, {size: 2, units: gaussian}]
stages:
  - pretrain
  - autoencoder
  - evaluate: {likelihood: false}
