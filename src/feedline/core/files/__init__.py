"""Finding files and reading their bytes, wherever they are stored."""

from feedline.core.files.file import File
from feedline.core.files.listing import Paths, list_files
from feedline.core.files.location import Location, locate

__all__ = ["File", "Location", "Paths", "list_files", "locate"]
