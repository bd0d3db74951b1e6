"""A prior, and its weights file."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor, nn

from ..errors import InputError, checks_flags
from ..files import PathLike, as_path, atomic
from .architecture import DiscriminatorSpec, GeneratorSpec
from .networks import Discriminator, Generator

FORMAT_VERSION = 1
_KEY = "organic_fast.prior"
_SHIPPED = Path(__file__).parent / "weights"

Network = TypeVar("Network", Generator, Discriminator)


def shipped_priors() -> list[str]:
    return sorted(path.stem for path in _SHIPPED.glob("*.safetensors"))


def with_weights(network: Network, weights: Mapping[str, Tensor]) -> Network:
    """Fill a network built on the meta device with fp32 copies of `weights`, and freeze it."""
    exact = {
        name: w.to(torch.float32 if w.is_floating_point() else w.dtype).contiguous() for name, w in weights.items()
    }
    if not all(w.isfinite().all() for w in exact.values()):
        raise InputError("The weights hold NaN or infinity.")
    network.load_state_dict(exact, assign=True)
    return network.eval().requires_grad_(False)


@dataclass(frozen=True, eq=False, repr=False)
class Prior:
    """A trained generator and, for `mu` above zero, its discriminator. Reconstruction never changes either."""

    generator: Generator
    discriminator: Discriminator | None = None
    name: str = "custom"
    notes: Mapping[str, Any] = field(default_factory=dict)  # how it was made; anything that JSON can hold

    def __post_init__(self) -> None:
        if self.discriminator is not None and self.discriminator.spec.npix != self.npix:
            raise InputError(
                f"The generator makes {self.npix}-pixel images, but the discriminator takes "
                f"{self.discriminator.spec.npix} pixels. Give a pair that was trained together."
            )

    def __repr__(self) -> str:
        return f"<Prior {self.name!r}: {self.generator.spec}>"

    @property
    def npix(self) -> int:
        return self.generator.spec.npix

    @property
    def _networks(self) -> dict[str, Generator | Discriminator]:
        pair: dict[str, Generator | Discriminator | None] = {
            "generator": self.generator,
            "discriminator": self.discriminator,
        }
        return {role: network for role, network in pair.items() if network is not None}

    @cached_property
    def feature_spread(self) -> float:
        return self.generator.feature_spread()

    @cached_property
    def digest(self) -> str:
        """Sixteen hex digits that identify the architecture and the weights."""
        digest = hashlib.sha256()
        for network in self._networks.values():
            digest.update(json.dumps(asdict(network.spec)).encode())
            for weight in network.state_dict().values():
                digest.update(weight.float().contiguous().numpy(force=True).tobytes())
        return digest.hexdigest()[:16]

    @checks_flags
    def save(self, path: PathLike, *, half: bool = False, overwrite: bool = False) -> None:
        """Write a safetensors file. `half` keeps the kernels in fp16; batch norm and biases always stay fp32."""
        tensors = {
            name: (weight.half() if half and weight.ndim > 1 else weight).cpu().contiguous()
            for name, weight in nn.ModuleDict(self._networks).state_dict().items()
        }
        header = {"version": FORMAT_VERSION, "name": self.name, "notes": dict(self.notes)}
        header |= {role: asdict(network.spec) for role, network in self._networks.items()}
        with atomic(path, overwrite=overwrite) as partial:
            partial.write_bytes(save(tensors, {_KEY: json.dumps(header)}))

    @classmethod
    def load(cls, source: "Prior | PathLike") -> "Prior":
        """Open a shipped prior by name, or a file that `save` wrote."""
        if isinstance(source, Prior):
            return source
        path = _SHIPPED / f"{source}.safetensors" if source in shipped_priors() else as_path(source)
        if not path.is_file():
            raise InputError(f"The prior {str(source)!r} is neither a file nor one of {', '.join(shipped_priors())}.")
        try:
            return _read(path)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        except (SafetensorError, KeyError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(
                f"{path} is not an organic_fast prior, or is damaged ({error}). "
                "Open Keras weights with import_keras(generator, discriminator)."
            ) from None


def _read(path: Path) -> Prior:
    with safe_open(path, "pt") as file:
        header = json.loads((file.metadata() or {})[_KEY])
        if header["version"] > FORMAT_VERSION:
            raise InputError(f"prior format {header['version']} is newer than this release. Upgrade organic_fast.")
        tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (the file is no dict)

    def part(role: str) -> dict[str, Tensor]:
        return {name.removeprefix(f"{role}."): w for name, w in tensors.items() if name.startswith(f"{role}.")}

    with torch.device("meta"):
        generator = Generator(GeneratorSpec(**header["generator"]))
        critic = Discriminator(DiscriminatorSpec(**header["discriminator"])) if "discriminator" in header else None
    return Prior(
        with_weights(generator, part("generator")),
        None if critic is None else with_weights(critic, part("discriminator")),
        header["name"],
        header["notes"],
    )
