"""What each observable is, in terms of the complex visibilities V on its baselines."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Observable:
    """Either the phase of a product of visibilities, or that product's modulus raised to `power`."""

    name: str  # as `use` takes it, and the attribute of `Observations`
    label: str
    # Each factor of the product, as a combination of the baselines that a point stores. A triangle stores two.
    legs: tuple[tuple[int, ...], ...]
    telescopes: int
    power: int = 0  # zero for a phase, which is in radians
    normalised: bool = True  # visibilities are divided by the total flux

    @property
    def is_phase(self) -> bool:
        return self.power == 0

    @property
    def uv_shape(self) -> tuple[int, ...]:
        """The shape of one point's `uv`."""
        return (2,) if len(self.legs[0]) == 1 else (len(self.legs[0]), 2)


_BASELINE, _TRIANGLE = ((1,),), ((1, 0), (0, 1), (-1, -1))

# Wherever the points of several observables are listed together, they come in this order.
OBSERVABLES = {
    observable.name: observable
    for observable in (
        Observable("v2", "V2", _BASELINE, 2, power=2),
        Observable("cp", "closure phases", _TRIANGLE, 3),
        Observable("t3amp", "triple amplitudes", _TRIANGLE, 3, power=1),
        Observable("visamp", "amplitudes", _BASELINE, 2, power=1),
        Observable("visphi", "phases", _BASELINE, 2),
        Observable("flux", "fluxes", _BASELINE, 1, power=1, normalised=False),  # on a baseline of zero length
    )
}
