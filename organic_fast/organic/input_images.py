"""`InputImages`: training images, with the arguments of Keras' `ImageDataGenerator`."""

import inspect
from collections.abc import Callable, Sequence
from numbers import Integral

import numpy as np

from ..errors import InputError, check_choice, check_integer, check_number, checks_flags
from ..files import PathLike
from ..io.images import read_planes
from ..io.sources import Source
from ..training.examples import Augmentation, ImageExamples
from .data import inside

_FILLS = {"nearest": "border", "reflect": "reflection", "constant": "zeros"}


class InputImages:
    """Every image of the FITS files that match `file` in `dir`, resized and scaled to a peak of 1.

    Cubes and single images are told apart by their shape, whatever `load_from_cube` says. Rotation, shifts, zoom,
    flips and `fill_mode` have Keras' meaning; the other arguments must keep their defaults.
    """

    @checks_flags
    def __init__(
        self,
        dir: PathLike,
        file: Source,
        imagesize: int = 128,
        load_from_cube: bool = True,
        featurewise_center: bool = False,
        samplewise_center: bool = False,
        featurewise_std_normalization: bool = False,
        samplewise_std_normalization: bool = False,
        zca_whitening: bool = False,
        zca_epsilon: float = 1e-6,
        rotation_range: float = 180,
        width_shift_range: float = 0,
        height_shift_range: float = 0,
        shear_range: float = 0.0,
        zoom_range: float | Sequence[float] = [0.9, 1.1],
        channel_shift_range: float = 0.0,
        fill_mode: str = "nearest",
        cval: float = -1.0,
        horizontal_flip: bool = True,
        vertical_flip: bool = True,
        rescale: float | None = None,
        preprocessing_function: Callable[..., object] | None = None,
        data_format: str | None = None,
        validation_split: float = 0.0,
    ) -> None:
        _refuse_changed(
            featurewise_center=featurewise_center,
            samplewise_center=samplewise_center,
            featurewise_std_normalization=featurewise_std_normalization,
            samplewise_std_normalization=samplewise_std_normalization,
            zca_whitening=zca_whitening,
            zca_epsilon=zca_epsilon,
            shear_range=shear_range,
            channel_shift_range=channel_shift_range,
            cval=cval,
            rescale=rescale,
            preprocessing_function=preprocessing_function,
            data_format=None if data_format == "channels_last" else data_format,
            validation_split=validation_split,
        )
        self.npix = check_integer("imagesize", imagesize, 8, 1024)
        check_choice("fill_mode", fill_mode, _FILLS)
        augmentation = Augmentation(
            rotation=check_number("rotation_range", rotation_range, 0, 360),
            zoom=_zoom(zoom_range),
            stretch=True,
            shift=(
                _shift("width_shift_range", width_shift_range, self.npix),
                _shift("height_shift_range", height_shift_range, self.npix),
            ),
            flip=(bool(horizontal_flip), bool(vertical_flip)),
            fill=_FILLS[fill_mode],
        )
        self.examples = ImageExamples(read_planes(inside(dir, file)), self.npix, augmentation)

    @property
    def images(self) -> np.ndarray:
        """(count, n, n, 1) in [-1, 1], oriented as in their files."""
        return (2 * self.examples.images.flip(-1) - 1).numpy(force=True)[..., None]


def _refuse_changed(**given: object) -> None:
    parameters = inspect.signature(InputImages).parameters
    for name, value in given.items():
        if not np.array_equal(np.array(value), parameters[name].default):
            raise InputError(f"{name}={value!r:.80} is not implemented. Leave it at {parameters[name].default!r}.")


def _zoom(given: float | Sequence[float]) -> tuple[float, float]:
    bounds = np.array(given, dtype=object)
    if bounds.shape == ():
        spread = check_number("zoom_range", bounds.item(), 0, 0.99)
        return 1 - spread, 1 + spread
    if bounds.shape != (2,):
        raise InputError(f"zoom_range must be a number or [lower, upper], not {given!r:.80}.")
    low, high = sorted(check_number("zoom_range", bound, 0.01) for bound in bounds)
    return low, high


def _shift(name: str, given: float, npix: int) -> float:
    """As a share of the image. Keras takes a number from 1 up for pixels, and a whole one as an open bound."""
    value = check_number(name, given, 0, npix)
    return value if value < 1 else (value - isinstance(given, Integral)) / npix
