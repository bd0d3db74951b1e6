"""Every launch setting. They are chosen to fit 99 KB of shared memory without spills, not tuned on a card."""

from dataclasses import dataclass

import torch

MIN_BLOCK = 16  # the compiler's smallest matrix product


@dataclass(frozen=True)
class Tile:
    """One program's share: `m` x `n` results, summed `k` terms at a time. Zero marks an axis that a kernel lacks."""

    m: int
    n: int = 0
    k: int = 0
    warps: int = 4
    stages: int = 1

    @property
    def options(self) -> dict[str, int]:
        blocks = {"BLOCK_M": self.m, "BLOCK_N": self.n, "BLOCK_K": self.k}
        return {name: size for name, size in blocks.items() if size} | {
            "num_warps": self.warps,
            "num_stages": self.stages,
        }


# Where there are two tiles, the first is for bf16 operands and the second for fp32.
TILES: dict[str, tuple[Tile, ...]] = {
    "upsample": (Tile(128, 128, 32, warps=8, stages=3), Tile(64, 64, 16, warps=8, stages=2)),
    "downsample": (Tile(128, 64, 64, warps=8, stages=3), Tile(64, 64, 16, warps=8, stages=2)),
    "weight_gradient": (Tile(64, 64, 64, stages=3), Tile(64, 64, 16, warps=8, stages=2)),
    "output_fwd": (Tile(64, 0, 64, stages=3), Tile(64, 0, 32, stages=2)),
    "output_bwd": (Tile(64, 32), Tile(32, 32)),
    "matmul": (Tile(64, 64, 16, stages=2),),
    "sum_parts": (Tile(32, 64),),
    "channels": (Tile(128),),
    "elementwise": (Tile(1024),),
    "head": (Tile(4096, warps=8),),
    "samples": (Tile(64),),
    "points": (Tile(128),),
    "spread": (Tile(16, 0, 32),),
}
OUTPUT_PIXELS = 1024  # pixels that one program of the output convolution's backward pass sums over
LATENT_PARTS = 128  # the most pieces that the latent gradient's sum over features is cut into
SPREAD_NODES = 256  # the most nodes that one program takes back to the grid
BATCH_ROWS = 32  # of a product whose rows are runs; it is fixed, so that one binary serves every batch
MAX_BATCH = 2048  # runs; more would not fill a card any better
LIKELIHOOD_BYTES = 1 << 30  # the most that a likelihood keeps in buffers between calls
KEPT_SIZES = 16  # batch sizes whose launches and graphs are kept


def tile(name: str, dtype: torch.dtype = torch.float32, *, m: int = 0, n: int = 0, k: int = 0) -> Tile:
    """The table's tile for operands of `dtype`, shrunk along any axis whose full size is given."""

    def fit(block: int, size: int) -> int:
        return min(block, max(MIN_BLOCK, 1 << (size - 1).bit_length())) if size else block

    full = TILES[name][-1 if dtype == torch.float32 else 0]
    m, n, k = fit(full.m, m), fit(full.n, n), fit(full.k, k)
    warps = full.warps if 2 * m * n >= full.m * full.n else min(full.warps, 4)
    return Tile(m, n, k, warps, full.stages)
