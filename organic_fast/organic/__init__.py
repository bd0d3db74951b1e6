"""Upstream ORGANIC's API, over our engine. docs/from-organic.md lists where the two differ."""

from ..physics.sparco import SPARCO
from .coordinates import img_get_sky_coordinates
from .cube import Cube
from .data import Data
from .gan import GAN
from .input_images import InputImages

__all__ = ["GAN", "SPARCO", "Cube", "Data", "InputImages", "img_get_sky_coordinates"]
