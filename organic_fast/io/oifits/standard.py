"""Where the OIFITS standard keeps each observable (Duvert, Young and Hummel 2017), and our marks in files we write."""

import math
from dataclasses import dataclass

from ...physics.observables import OBSERVABLES, Observable


@dataclass(frozen=True)
class TableKind:
    name: str  # in OBSERVABLES
    extname: str
    value: str
    error: str
    coordinates: tuple[str, ...]

    @property
    def physics(self) -> Observable:
        return OBSERVABLES[self.name]

    @property
    def unit(self) -> float:
        """Ours per the file's."""
        return math.pi / 180 if self.physics.is_phase else 1.0


_BASELINE, _TRIANGLE = ("UCOORD", "VCOORD"), ("U1COORD", "V1COORD", "U2COORD", "V2COORD")
KINDS = V2, CP, T3AMP, VISAMP, VISPHI, FLUX = (
    TableKind("v2", "OI_VIS2", "VIS2DATA", "VIS2ERR", _BASELINE),
    TableKind("cp", "OI_T3", "T3PHI", "T3PHIERR", _TRIANGLE),
    TableKind("t3amp", "OI_T3", "T3AMP", "T3AMPERR", _TRIANGLE),
    TableKind("visamp", "OI_VIS", "VISAMP", "VISAMPERR", _BASELINE),
    TableKind("visphi", "OI_VIS", "VISPHI", "VISPHIERR", _BASELINE),
    TableKind("flux", "OI_FLUX", "FLUXDATA", "FLUXERR", ()),
)
CORRINDX = "CORRINDX_"  # before the name of a column of values: where each row begins in OI_CORR

# The standard requires stations, dates and bandwidths. Where they are not known, the writer puts placeholders, which
# the reader knows by these marks.
PROGRAM = "organic_fast"
NO_NAME = "UNKNOWN"
NO_DATE = "2000-01-01"
TRUE_BAND = "NS_EFF_BAND"  # a column beside an EFF_BAND that is a placeholder
COMMON = "NS_COMMON_"  # before the name of a column of values: `Measurements.common`
DATED_KEY = "NS_DATED"
MODEL_KEY = "NS_MODEL"  # true in the primary header of a result's model
FLUX_ORDER_KEY = "NS_ORDER"
