"""Upstream's Keras 2 `.h5` models, read and written without TensorFlow."""

from .reader import import_keras
from .writer import export_keras

__all__ = ["export_keras", "import_keras"]
