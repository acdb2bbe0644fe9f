"""JSON Lines: one object per line."""

from feedline.formats.jsonl.encoder import JsonlEncoder
from feedline.formats.jsonl.source import JsonlSource

__all__ = ["JsonlEncoder", "JsonlSource"]
