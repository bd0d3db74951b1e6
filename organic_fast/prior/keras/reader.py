"""Reading a Keras 2 or 3 model, layer by layer."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import torch
from torch import Tensor

from ...errors import InputError
from ...files import PathLike, as_path
from ..architecture import DiscriminatorSpec, GeneratorSpec
from ..networks import Discriminator, Generator
from ..prior import Prior, with_weights

NORM_NAMES = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}
PLAIN_CONV = {"padding": "same", "dilation_rate": [1, 1], "groups": 1, "data_format": "channels_last"}
_KERAS_3_KEYS = {"negative_slope": "alpha", "batch_shape": "batch_input_shape"}


@dataclass(frozen=True)
class _Layer:
    kind: str
    config: dict[str, Any]
    weights: dict[str, Tensor]

    def __str__(self) -> str:
        return f"{self.config['name']!r} ({self.kind})"

    @property
    def kernel(self) -> Tensor:
        """In PyTorch's order, for a dense layer, a convolution or a transposed convolution alike."""
        kernel = self.weights["kernel"]
        return kernel.T if kernel.ndim == 2 else kernel.permute(3, 2, 0, 1)

    def as_dense(self) -> dict[str, Tensor]:
        return {"dense.weight": self.kernel} | ({"dense.bias": self.weights["bias"]} if "bias" in self.weights else {})


class _Layers:
    """A sequential model's layers, taken one by one against the pattern that we support."""

    def __init__(self, file: h5py.File) -> None:
        stored = file["model_weights"]
        described = json.loads(file.attrs["model_config"])["config"]["layers"]
        for entry in described:
            entry["config"] = {_KERAS_3_KEYS.get(key, key): value for key, value in entry["config"].items()}
        self.input_shape = described[0]["config"]["batch_input_shape"]
        self.layers: list[_Layer] = []
        for entry in described:
            kind, config = entry["class_name"], entry["config"]
            if kind == "InputLayer":
                continue
            group = stored[config["name"]]
            weights = {
                group[name].name.rpartition("/")[2].partition(":")[0]: torch.from_numpy(group[name][()])
                for name in group.attrs["weight_names"]
            }
            self.layers.append(_Layer(kind, config, weights))
            if kind != "Activation" and config.get("activation", "linear") != "linear":
                self.layers.append(_Layer("Activation", config, {}))

    def next_is(self, kind: str) -> bool:
        return bool(self.layers) and self.layers[0].kind == kind

    def take(self, kind: str, **settings: Any) -> _Layer:
        if not self.next_is(kind):
            found = f"layer {self.layers[0]} is not supported" if self.layers else "the model ends"
            raise InputError(f"{found} where a {kind} layer is expected.")
        layer = self.layers.pop(0)
        for key, value in settings.items():
            if layer.config.get(key, value) != value:
                raise InputError(f"layer {layer} has {key}={layer.config[key]!r}; only {value!r} is supported there.")
        return layer

    def take_shared(self, kind: str, key: str, shared: dict[str, Any], **settings: Any) -> _Layer:
        """Take a layer whose `key` must equal that of the others of its kind, and note it in `shared`."""
        layer = self.take(kind, **settings, **({key: shared[key]} if key in shared else {}))
        shared[key] = layer.config[key]
        return layer

    def finish(self, activation: str) -> None:
        self.take("Activation", activation=activation)
        if self.layers:
            raise InputError(f"layer {self.layers[0]} is not supported after the output.")


def _generator(layers: _Layers) -> Generator:
    shared: dict[str, Any] = {}
    weights = layers.take("Dense").as_dense()
    reshape = layers.take("Reshape") if layers.next_is("Reshape") else None
    layers.take_shared("LeakyReLU", "alpha", shared)
    base, _, width = (reshape or layers.take("Reshape")).config["target_shape"]
    widths = [width]
    while len(widths) == 1 or layers.next_is("Conv2DTranspose"):
        i = len(widths) - 1
        conv = layers.take("Conv2DTranspose", kernel_size=[4, 4], strides=[2, 2], use_bias=False, **PLAIN_CONV)
        norm = layers.take_shared("BatchNormalization", "epsilon", shared, center=True, scale=True)
        layers.take_shared("LeakyReLU", "alpha", shared)
        widths.append(conv.config["filters"])
        weights |= {f"convs.{i}.weight": conv.kernel, f"norms.{i}.num_batches_tracked": torch.tensor(0)}
        weights |= {f"norms.{i}.{ours}": norm.weights[theirs] for theirs, ours in NORM_NAMES.items()}
    weights["output.weight"] = layers.take("Conv2D", filters=1, strides=[1, 1], use_bias=False, **PLAIN_CONV).kernel
    layers.finish("tanh")
    spec = GeneratorSpec(
        npix=base << (len(widths) - 1),
        latent=weights["dense.weight"].shape[1],
        widths=tuple(widths),
        slope=shared["alpha"],
        output_kernel=weights["output.weight"].shape[-1],
        norm_eps=shared["epsilon"],
        bias="dense.bias" in weights,
    )
    with torch.device("meta"):
        generator = Generator(spec)
    return with_weights(generator, weights)


def _discriminator(layers: _Layers) -> Discriminator:
    shared: dict[str, Any] = {}
    weights: dict[str, Tensor] = {}
    widths: list[int] = []
    while not widths or layers.next_is("Conv2D"):
        conv = layers.take("Conv2D", kernel_size=[3, 3], strides=[2, 2], **PLAIN_CONV)
        layers.take_shared("LeakyReLU", "alpha", shared)
        if "rate" in shared or (not widths and layers.next_is("SpatialDropout2D")):
            layers.take_shared("SpatialDropout2D", "rate", shared)
        weights[f"convs.{len(widths)}.weight"] = conv.kernel
        weights[f"convs.{len(widths)}.bias"] = conv.weights.get("bias", torch.zeros(conv.config["filters"]))
        widths.append(conv.config["filters"])
    layers.take("Flatten")
    weights |= layers.take("Dense", units=1).as_dense()
    layers.finish("sigmoid")
    spec = DiscriminatorSpec(
        layers.input_shape[1], tuple(widths), shared["alpha"], shared.get("rate", 0.0), "dense.bias" in weights
    )
    with torch.device("meta"):
        discriminator = Discriminator(spec)
    return with_weights(discriminator, weights)


def _read(path: PathLike, role: str) -> Any:
    if not as_path(path).is_file():
        raise InputError(f"There is no {role} file at {path}.")
    if as_path(path).suffix == ".keras":
        raise InputError(f"{path} is a .keras archive. Have Keras save the model again, under a name that ends in .h5.")
    try:
        with h5py.File(as_path(path)) as file:
            layers = _Layers(file)
        return _generator(layers) if role == "generator" else _discriminator(layers)
    except InputError as error:
        raise InputError(f"{path}, read as a {role}: {error}") from None
    except (OSError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{path} is not a whole Keras .h5 model of a {role}, or is damaged ({error}).") from None


def import_keras(generator: PathLike, discriminator: PathLike | None = None) -> Prior:
    """A prior from the `.h5` files that upstream ORGANIC saves."""
    return Prior(
        _read(generator, "generator"),
        None if discriminator is None else _read(discriminator, "discriminator"),
        name=Path(generator).stem,
    )
