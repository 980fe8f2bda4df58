# An RNN-RBM on Bach's chorales (Boulanger-Lewandowski et al. 2012), scored on every frame of the test pieces.
# The folder `chorales` under $DBN_DATA holds train, valid and test tables: `piece`, then a column for each note.
data:
  train: chorales
  series: piece
model:
  hidden: [150]
  past: 1
  recurrent: 100
stages:
  - pretrain: {epochs: 100, dropout: 0.5, learning_rate: 0.015, weight_decay: 0.0004}
  - evaluate: {likelihood_rows: 10000}
  - sample: {n: 64}
