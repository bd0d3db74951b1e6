"""A result as a folder of files under upstream ORGANIC's names, and back."""

from .folder import check_free
from .reader import load
from .writer import save

__all__ = ["check_free", "load", "save"]
