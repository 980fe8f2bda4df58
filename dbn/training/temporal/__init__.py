"""Training on series: the linear part, its volatility, the hidden units, and the calibration."""
