"""A stack's model made linear, in the form that the learning of errors takes.

Every column has a standard normal prior. Of each field, only the combinations that the data can see are kept.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ...backends.planes import Entries
from ...physics.noise import Bars
from ...physics.planes import blended
from ...physics.tangents import Tangents
from ..auto.laplace import Linear, cell_size, point_visibilities
from .layers import FIELD, FLUX, LINE, OUTLINE, SHARED, Layer, Stack
from .model import Model, Renderer

_MOST_CELLS, _MOST_ENTRIES = 600, 5_000_000  # the second limits cells times points
_FAINTEST_CELL = 1e-4  # of the peak
_MOST_COLUMNS, _FEWEST_COLUMNS = 1400, 4  # in all, and of each field
_NULL = 1e-3  # a fainter visibility is taken as this bright, since its phase would turn without limit
_SEEN = 0.03  # the least information, beside the prior's 1, of a combination that is kept


@dataclass(eq=False)
class Block:
    """The columns of one row of a tie's values. Their parameters are `values @ to_cells @ turn`."""

    tie: int
    row: int
    columns: Tensor
    strengths: Tensor | None = None  # falling
    to_cells: Tensor | None = None
    turn: Tensor | None = None

    def parameters(self, values: Tensor) -> Tensor:
        values = values if self.to_cells is None else (values.float() @ self.to_cells).double()
        return values if self.turn is None else values @ self.turn

    def values(self, parameters: Tensor) -> Tensor:
        """The least values that give these parameters."""
        parameters = parameters if self.turn is None else parameters @ self.turn.T
        return parameters if self.to_cells is None else (parameters.float() @ self.to_cells.T).double()


class StackLinear(Linear):
    """The columns of what changes come first. They stand for the grey model's field, at an amplitude of 1."""

    def __init__(self, model: Model, stack: Stack, bars: Bars) -> None:
        self.problem = problem = model.problem
        self.unknowns, self.blocks = model.unknowns(stack), torch.from_numpy(problem.data.blocks)
        self.solution, self.stack, self._own = self.unknowns.solution, stack, torch.from_numpy(bars.own)[:, None]
        renderer = Renderer(model, stack)
        lights = renderer.light(renderer.values([stack]))
        visibilities = renderer.visibilities(lights)
        sums, mix = renderer.sums(lights, visibilities)[0].cpu().double(), self.unknowns.mix
        normalised, self._turning = model.normalised.cpu().double(), model.turning.cpu()
        total = blended(mix, normalised, sums)
        self.model = problem.misfit.observables(torch.view_as_complex(total.contiguous()))
        self.residuals = problem.misfit.residuals(self.model, problem.measured)
        lifted = total * (_NULL / (total.norm(dim=1, keepdim=True) + 1e-30)).clamp(min=1)
        self.tangents = Tangents(problem.geometry, torch.view_as_complex(lifted.contiguous()), self.model)
        self._share = (mix[0] / (1 + mix[0] * normalised * (sums[:, 0] - 1))).float()

        self.parts, first = list[Block](), 0
        seen = [
            _Contributions(e, x.flux[0], v[0]) for e, x, v in zip(renderer.entries, lights, visibilities, strict=True)
        ]
        of_flux = [
            self._share[:, None] * (x.weighted - (total.T * normalised).float()[..., None] * x.weights) for x in seen
        ]
        of_all = sum(
            x.sum(dim=2, keepdim=True) for x, layer in zip(of_flux, stack.layers, strict=True) if layer.kind != LINE
        )
        for number, layer in enumerate(stack.layers):
            # What one image gains, all but the lines lose, since the scene fixes their sum.
            held = (renderer.reference[number] * lights[number].flux[0]).cpu().float()
            self.parts += self._blocks(
                layer, first, seen[number], lights[number].images[0].cpu(), of_flux[number] - of_all * held
            )
            first += len(layer.ties)
        self._trim()

        ties, spread = stack.ties, torch.from_numpy(self.unknowns.spread)[:, None, None]
        self.parts.sort(key=lambda block: ties[block.tie].name == SHARED)
        of_scene = (blended(mix + 1e-6 * spread * self.unknowns.slopes, normalised, sums) - total) / 1e-6
        columns = [*(block.columns for block in self.parts), self.tangents(of_scene.permute(2, 1, 0).flatten(0, 1))]
        self.widths = [len(part.T) for part in columns]
        owners = torch.tensor([*(block.tie for block in self.parts), -1])  # the tie of each part; the scene has none
        self.owners = owners.repeat_interleave(torch.tensor(self.widths))
        self.columns = torch.cat(columns, dim=1)
        for block in self.parts:
            block.columns = torch.empty(0)
        self.now = self.parameters([torch.from_numpy(tie.values)[None] for tie in ties])[0]
        self.target = self.columns @ self.now - self.residuals
        self.cells = sum(n for n, block in zip(self.widths, self.parts, strict=False) if ties[block.tie].name != SHARED)
        self.field_precision, self.field_volume = torch.eye(self.cells, dtype=torch.float64), 0.0

    def parameters(self, values: list[Tensor]) -> Tensor:
        """(runs, columns) for each tie's (runs, count, size) values."""
        parts = [block.parameters(values[block.tie][:, block.row]) for block in self.parts]
        return F.pad(torch.cat(parts, dim=1), (0, len(self.unknowns)))

    def _blocks(
        self, layer: Layer, first: int, seen: "_Contributions", images: Tensor, of_flux: Tensor
    ) -> Iterator[Block]:
        cells = _Cells(self, layer, images[seen.planes].float()) if layer.outline and len(seen.planes) else None
        for number, tie in enumerate(layer.ties, first):
            for row, pattern in enumerate(torch.from_numpy(tie.pattern * tie.amplitude).float().T):
                if not pattern[seen.planes].any():
                    continue
                if tie.acts_on == FLUX:
                    yield Block(number, row, self.tangents((of_flux @ pattern).view(-1, 1)))
                elif cells is None:
                    real, imaginary = seen.weighted @ pattern * self._share
                    changes = torch.stack([-imaginary, real])[..., None] * self._turning
                    yield Block(number, row, self.tangents(changes.flatten(0, 1)))
                else:
                    changes = cells.changes(seen, pattern, self._share)
                    root = cells.slopes if tie.acts_on == OUTLINE else cells.root
                    block = Block(
                        number, row, self.tangents(changes), to_cells=cells.whitening if tie.acts_on == FIELD else None
                    )
                    yield self._compressed(block, root)

    def _compressed(self, block: Block, root: Tensor) -> Block:
        """`root` takes standard normal values to the cells."""
        touched = block.columns.any(dim=1)
        white = block.columns[touched] / self._own[touched]
        if len(white) < len(root.T):
            white = white @ root
            strengths, left = torch.linalg.eigh(white @ white.T)
            turn = F.normalize(white.T @ left, dim=0)
        else:
            strengths, turn = torch.linalg.eigh(root.T @ (white.T @ white) @ root)
        count = max(int((strengths > _SEEN).sum()), _FEWEST_COLUMNS)
        turn = turn.flip(1)[:, :count]
        columns = block.columns.new_zeros(len(touched), len(turn.T))
        columns[touched] = block.columns[touched] @ (root @ turn)
        return replace(block, columns=columns, strengths=strengths.flip(0)[:count], turn=turn)

    def _trim(self) -> None:
        every = torch.cat([block.strengths for block in self.parts if block.strengths is not None])
        least = every.topk(_MOST_COLUMNS).values[-1] if len(every) > _MOST_COLUMNS else 0
        for block in self.parts:
            if block.strengths is not None and block.turn is not None:
                count = max(int((block.strengths >= least).sum()), _FEWEST_COLUMNS)
                block.columns, block.turn = block.columns[:, :count], block.turn[:, :count]


class _Contributions:
    """What each image of a layer adds to each sample, in the symbols of `physics.planes`.

    `weights` is w g, of shape (samples, images), and `weighted` is w g V, of shape (2, samples, images).
    """

    def __init__(self, entries: Entries, flux: Tensor, visibilities: Tensor) -> None:
        parts = (F.pad(visibilities, (1, 0), value=1) * (flux[entries.plane] * entries.weight)[:, None]).cpu().float()
        table = torch.zeros(3, entries.samples, entries.planes)
        table[:, entries.sample.cpu(), entries.plane.cpu()] = parts.T
        self.weights, self.weighted, self.planes = table[0], table[1:], entries.seen


class _Cells:
    """The places where a layer's images are brightest."""

    def __init__(self, linear: StackLinear, layer: Layer, images: Tensor) -> None:
        assert layer.outline is not None
        problem, images = linear.problem, images / images.sum(dim=(1, 2), keepdim=True)
        mean, (east, north) = images.mean(dim=0), (axis.float() for axis in problem.frame.axes)
        moments = mean * torch.cat(
            [torch.stack(torch.meshgrid(east, north, indexing="xy")), problem.drawn(layer.outline)[1]]
        )
        sums = F.avg_pool2d(torch.cat([images, moments]), cell_size(problem, mean), ceil_mode=True, divisor_override=1)
        fluxes, moments = sums.flatten(1).split([len(images), len(moments)])
        peaks = fluxes.amax(dim=0)
        most = min(_MOST_CELLS, _MOST_ENTRIES // len(problem.data), int((peaks > _FAINTEST_CELL * peaks.max()).sum()))
        chosen = peaks.topk(most).indices
        self.fluxes, means = fluxes[:, chosen], moments[:, chosen] / fluxes[:, chosen].mean(dim=0)
        self.phasors, self.slopes = point_visibilities(problem, means[:2]), means[2:].T.double()
        at_cells = problem.field.at(problem.frame, means[0], means[1]).float()
        covariance = (at_cells @ at_cells.T).double()
        covariance.diagonal().add_(1e-4)  # so that cells closer than the shortest wave can still differ
        self.root = torch.linalg.cholesky(covariance)
        self.whitening = torch.linalg.solve_triangular(self.root.float(), at_cells, upper=False).T

    def changes(self, seen: _Contributions, pattern: Tensor, share: Tensor) -> Tensor:
        """(2 samples, cells) the change of the visibilities when each cell brightens by `pattern` in each image."""
        fluxes = self.fluxes * pattern[seen.planes, None]
        weights, weighted = (x[..., seen.planes] * share[:, None] for x in (seen.weights, seen.weighted))
        return (weighted @ -fluxes).addcmul_(weights @ fluxes, self.phasors).flatten(0, 1)
