"""The files of JMMC's OImaging protocol: OIFITS with a table of settings and a start image."""

from .canvas import Canvas
from .parameters import Parameters
from .request import Request, read_request
from .stars import star_cards
from .writer import write_answer

__all__ = ["Canvas", "Parameters", "Request", "read_request", "star_cards", "write_answer"]
