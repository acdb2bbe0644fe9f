"""Feeding PyTorch."""
