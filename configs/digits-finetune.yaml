# Pretrain on 8×8 digits and fine-tune a classifier, beside the same network from random weights. Offline.
data:
  train: digits
model:
  hidden: [256, 128]
stages:
  - pretrain
  - finetune: {input_dropout: 0.1, compare: true}
  - evaluate: {likelihood: false}
