"""Bridges to PyTorch, TensorFlow and Ray Data. Each is imported only when it is used."""
