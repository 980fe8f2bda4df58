# The best RBM for binary rows that a few minutes can find: it chooses width, decay and stopping on validation rows.
# Change data.train. Runs of one-hot columns become softmax units, and the likelihood is still that of the 0s and 1s.
data:
  train: mushrooms    # a file, a folder with train, valid and test files, or such a folder's name in $DBN_DATA/density
  one_hot: true
stages:
  - pretrain: {search: true}
  - evaluate: {temperatures: 30000, reverse_rows: 200, likelihood_rows: 100000}
