"""Reading and writing OIFITS.

`read_oifits` is `read_tables` on each file, then `select`, then `gather`. A caller that writes model columns back into
a file takes those steps itself: `gather` lists the points of `Selection.masks` table by table, in row-major order.
"""

from .reader import gather, open_oifits, read_oifits
from .selection import Selection, SeveralTargets, select
from .table import Table
from .tables import read_tables
from .writer import write_oifits

__all__ = [
    "Selection",
    "SeveralTargets",
    "Table",
    "gather",
    "open_oifits",
    "read_oifits",
    "read_tables",
    "select",
    "write_oifits",
]
