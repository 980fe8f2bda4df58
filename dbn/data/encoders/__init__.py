"""From raw rows and targets to the values of units, and back."""
