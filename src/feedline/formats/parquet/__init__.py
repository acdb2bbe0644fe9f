"""Parquet: read by row group, and written in row groups that shuffle well."""

from feedline.formats.parquet.encoder import ParquetEncoder
from feedline.formats.parquet.source import ParquetSource

__all__ = ["ParquetEncoder", "ParquetSource"]
