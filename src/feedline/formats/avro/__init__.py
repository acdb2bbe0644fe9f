"""Avro container files: cut at sync markers, and decoded straight into columns."""

from feedline.formats.avro.encoder import AvroEncoder
from feedline.formats.avro.source import AvroSource

__all__ = ["AvroEncoder", "AvroSource"]
