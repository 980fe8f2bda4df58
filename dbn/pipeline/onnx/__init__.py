"""A fitted model as one ONNX file: encoding, gap filling and network."""
