"""Readers and writers, a module or package per format."""
