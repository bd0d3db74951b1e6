"""A result as a folder of files under upstream ORGANIC's names, and back."""

from .folder import check_free

__all__ = ["check_free"]
