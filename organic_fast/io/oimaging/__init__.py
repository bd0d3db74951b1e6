"""The files of JMMC's OImaging protocol: OIFITS with a table of settings and a start image."""

from .parameters import Parameters
from .request import Request, read_request
from .stars import component_cards, star_cards
from .start_grid import StartGrid
from .use import use_cards
from .writer import write_answer

__all__ = [
    "Parameters",
    "Request",
    "StartGrid",
    "component_cards",
    "read_request",
    "star_cards",
    "use_cards",
    "write_answer",
]
