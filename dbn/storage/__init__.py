"""The model file and checkpoints. Both are safetensors files with JSON beside them, so neither runs code."""
