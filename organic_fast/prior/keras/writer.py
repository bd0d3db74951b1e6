"""Writing a network as a sequential Keras 2 model."""

import json
from collections.abc import Iterator
from typing import Any

import h5py
from torch import Tensor, nn

from ...files import PathLike, atomic
from ..networks import Discriminator, Generator
from .reader import NORM_NAMES, PLAIN_CONV

_Layer = tuple[str, dict[str, Any], dict[str, Tensor]]  # class name, configuration, weights in Keras' order
_FORMAT = {"backend": "tensorflow", "keras_version": "2.15.0"}


def export_keras(network: Generator | Discriminator, path: PathLike, overwrite: bool = False) -> None:
    """Write a file that `import_keras` and Keras' own `load_model` open."""
    if isinstance(network, Generator):
        role, shape, layers = "generator", [network.spec.latent], _generator(network)
    else:
        role, shape, layers = "discriminator", [network.spec.npix, network.spec.npix, 1], _discriminator(network)
    described = [{"class_name": "InputLayer", "config": {"name": "input", "batch_input_shape": [None, *shape]}}]
    with atomic(path, overwrite=overwrite) as partial, h5py.File(partial, "w") as file:
        stored, names = file.create_group("model_weights"), []
        for number, (kind, config, weights) in enumerate(layers):
            names.append(name := f"{kind.lower()}_{number}")
            described.append({"class_name": kind, "config": {"name": name, **config}})
            group = stored.create_group(name)
            group.attrs["weight_names"] = [f"{name}/{key}:0" for key in weights]
            for key, weight in weights.items():
                group[f"{name}/{key}:0"] = weight.numpy(force=True)
        stored.attrs.update(_FORMAT, layer_names=names)
        model = {"class_name": "Sequential", "config": {"name": role, "layers": described}}
        file.attrs.update(_FORMAT, model_config=json.dumps(model))


def _weighted(kind: str, layer: nn.Module, **config: Any) -> _Layer:
    kernel, *bias = layer.parameters()
    weights = {"kernel": kernel.T if kernel.ndim == 2 else kernel.permute(2, 3, 1, 0)}
    return kind, config | {"use_bias": bool(bias)}, weights | ({"bias": bias[0]} if bias else {})


def _conv(kind: str, layer: nn.Module, filters: int, size: int, stride: int, **config: Any) -> _Layer:
    shape = {"filters": filters, "kernel_size": [size, size], "strides": [stride, stride]}
    return _weighted(kind, layer, **shape, **PLAIN_CONV, **config)


def _generator(network: Generator) -> Iterator[_Layer]:
    spec = network.spec
    leaky: _Layer = "LeakyReLU", {"alpha": spec.slope}, {}
    yield _weighted("Dense", network.dense, units=spec.features)
    yield leaky
    yield "Reshape", {"target_shape": [spec.base, spec.base, spec.widths[0]]}, {}
    for conv, norm, width in zip(network.convs, network.norms, spec.widths[1:], strict=True):
        yield _conv("Conv2DTranspose", conv, width, 4, 2)
        statistics = {theirs: getattr(norm, ours) for theirs, ours in NORM_NAMES.items()}
        yield "BatchNormalization", {"epsilon": spec.norm_eps}, statistics
        yield leaky
    yield _conv("Conv2D", network.output, 1, spec.output_kernel, 1, activation="tanh")


def _discriminator(network: Discriminator) -> Iterator[_Layer]:
    spec = network.spec
    for conv, width in zip(network.convs, spec.widths, strict=True):
        yield _conv("Conv2D", conv, width, 3, 2)
        yield "LeakyReLU", {"alpha": spec.slope}, {}
        yield "SpatialDropout2D", {"rate": spec.dropout}, {}
    yield "Flatten", {}, {}
    yield _weighted("Dense", network.dense, units=1, activation="sigmoid")
