"""How a result is shown."""

from dataclasses import dataclass

from .errors import check_choice, check_flag, check_positive

STRETCHES = ("linear", "sqrt", "log")


@dataclass(frozen=True)
class View:
    stretch: str = "linear"  # of the colour scale
    zoom: float | None = None  # mas from the origin to the edge of the picture; None shows all that is bright
    log_v2: bool | None = None  # None takes a logarithmic axis where the source is well resolved

    def __post_init__(self) -> None:
        check_choice("stretch", self.stretch, STRETCHES)
        if self.zoom is not None:
            check_positive("zoom", self.zoom)
        if self.log_v2 is not None:
            check_flag("log_v2", self.log_v2)


USUAL = View()
