"""Delimited text: CSV, TSV and their relatives."""

from feedline.formats.csv.encoder import CsvEncoder
from feedline.formats.csv.source import CsvSource

__all__ = ["CsvEncoder", "CsvSource"]
