"""The layer pattern of the paper and of upstream ORGANIC, as data."""

from dataclasses import dataclass

from ..errors import InputError, check_integer, check_number, checks_flags

MAX_WEIGHTS = 500_000_000


def _check_pattern(npix: int, widths: tuple[int, ...], halvings: int, slope: float) -> None:
    check_integer("npix", npix, 8, 1024)
    check_integer("The number of strided layers", halvings, 1, 8)
    for width in widths:
        check_integer("A layer's width", width, 1, 4096)
    check_number("slope", slope, 0, 1)
    if npix % 2**halvings:
        raise InputError(f"npix must be a multiple of {2**halvings} for {halvings} strided layers, not {npix}.")


@checks_flags
@dataclass(frozen=True)
class GeneratorSpec:
    """A dense layer; 4x4 transposed convolutions of stride 2, each with batch norm; a convolution to one channel.

    No convolution has a bias. Each layer but the last is followed by a leaky ReLU, and the last by tanh.
    The defaults are Table 2 of the paper.
    """

    npix: int = 128
    latent: int = 100
    widths: tuple[int, ...] = (256, 128, 64, 32)  # channels after the dense layer and after each transposed convolution
    slope: float = 0.1
    output_kernel: int = 5
    norm_eps: float = 1e-3
    bias: bool = False  # of the dense layer; it helps an emulator, whose latent space is searched around zero

    def __post_init__(self) -> None:
        object.__setattr__(self, "widths", tuple(self.widths))
        _check_pattern(self.npix, self.widths, len(self.widths) - 1, self.slope)
        if self.features > MAX_WEIGHTS:
            raise InputError(f"The dense layer would have {self.features:,} outputs. Lower the first width, or npix.")
        check_integer("latent", self.latent, 1, MAX_WEIGHTS // self.features)
        check_integer("output_kernel", self.output_kernel, 1, 15)
        check_number("norm_eps", self.norm_eps, 1e-12, 1)

    @property
    def base(self) -> int:
        """The side of the dense layer's output, which is laid out (row, column, channel)."""
        return self.npix >> (len(self.widths) - 1)

    @property
    def features(self) -> int:
        return self.base**2 * self.widths[0]


@checks_flags
@dataclass(frozen=True)
class DiscriminatorSpec:
    """3x3 convolutions of stride 2, each with a bias, a leaky ReLU and channel dropout; a dense layer to one logit.

    The defaults are Table 1 of the paper.
    """

    npix: int = 128
    widths: tuple[int, ...] = (32, 64, 128)
    slope: float = 0.25
    dropout: float = 0.3
    bias: bool = True  # of the dense layer

    def __post_init__(self) -> None:
        object.__setattr__(self, "widths", tuple(self.widths))
        _check_pattern(self.npix, self.widths, len(self.widths), self.slope)
        check_number("dropout", self.dropout, 0, 0.99)

    @property
    def features(self) -> int:
        """The dense layer's input, which is laid out (row, column, channel)."""
        return (self.npix >> len(self.widths)) ** 2 * self.widths[-1]
