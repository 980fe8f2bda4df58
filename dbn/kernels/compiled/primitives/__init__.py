"""What every kernel is written with: vectors, random numbers, and launches on torch's threads."""
