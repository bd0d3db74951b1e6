"""From the grid to the visibilities of the image and the components together, and back.

Complex values at samples are (runs, samples, 2). Gradients are d/d(real) + i d/d(imaginary).
"""

import triton
import triton.language as tl


@triton.jit(do_not_specialize=["samples", "nodes"])
def visibilities_fwd(
    grid_ptr: tl.tensor, corner_ptr: tl.tensor, taps_ptr: tl.tensor, node_weights_ptr: tl.tensor, mix_ptr: tl.tensor,
    image_ptr: tl.tensor, vis_ptr: tl.tensor, samples: tl.tensor, nodes: tl.tensor, columns: tl.tensor,
    cells: tl.tensor, WIDTH: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of `PlainLikelihood.visibilities`, with the taps of `Gridding`."""
    run = tl.program_id(1).to(tl.int64)
    wanted = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    inside, sample = wanted < samples, tl.minimum(wanted, samples - 1)
    grid_ptr += run * 2 * cells
    tap = tl.arange(0, WIDTH)[None, :]
    real = tl.full((BLOCK_M, WIDTH), 0, tl.float32)
    imag = tl.full((BLOCK_M, WIDTH), 0, tl.float32)
    k = 0
    while k < nodes:
        node = (k * samples + sample).to(tl.int64)
        cell = (tl.load(corner_ptr + node * 2 + 1) * columns + tl.load(corner_ptr + node * 2))[:, None] + tap
        own_ptr = taps_ptr + node[:, None] * (2 * WIDTH)
        along_u = tl.load(own_ptr + tap) * tl.load(node_weights_ptr + k)
        for row in range(WIDTH):
            weight = along_u * tl.load(own_ptr + WIDTH + row)
            real += weight * tl.load(grid_ptr + row * columns + cell)
            imag += weight * tl.load(grid_ptr + cells + row * columns + cell)
        k += 1
    flux = tl.load(grid_ptr + cells - 1)
    image_re, image_im = tl.sum(real, 1) / flux, tl.sum(imag, 1) / flux

    at = run * samples + sample
    mix_ptr += run * 3 * samples + sample
    share = tl.load(mix_ptr)
    tl.store(image_ptr + at * 2, image_re, inside)
    tl.store(image_ptr + at * 2 + 1, image_im, inside)
    tl.store(vis_ptr + at * 2, share * image_re + tl.load(mix_ptr + samples), inside)
    tl.store(vis_ptr + at * 2 + 1, share * image_im + tl.load(mix_ptr + 2 * samples), inside)


@triton.jit(do_not_specialize=["samples"])
def visibilities_bwd(
    grad_ptr: tl.tensor, mix_ptr: tl.tensor, image_ptr: tl.tensor, grid_ptr: tl.tensor,
    image_grad_ptr: tl.tensor, mix_grad_ptr: tl.tensor, parts_ptr: tl.tensor,
    samples: tl.tensor, cells: tl.tensor, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of autograd through the mix: to the table, to the unnormalised samples, and in parts to the total flux."""
    run = tl.program_id(1).to(tl.int64)
    sample = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    inside, at, row = sample < samples, (run * samples + sample) * 2, run * 3 * samples + sample
    re, im = tl.load(grad_ptr + at, inside, 0.0), tl.load(grad_ptr + at + 1, inside, 0.0)
    along_image = re * tl.load(image_ptr + at, inside, 0.0) + im * tl.load(image_ptr + at + 1, inside, 0.0)
    share = tl.load(mix_ptr + row, inside, 0.0) / tl.load(grid_ptr + run * 2 * cells + cells - 1)
    tl.store(image_grad_ptr + at, re * share, inside)
    tl.store(image_grad_ptr + at + 1, im * share, inside)
    tl.store(parts_ptr + run * tl.num_programs(0) + tl.program_id(0), -tl.sum(along_image * share, 0))
    if mix_grad_ptr is not None:
        tl.store(mix_grad_ptr + row, along_image, inside)
        tl.store(mix_grad_ptr + row + samples, re, inside)
        tl.store(mix_grad_ptr + row + 2 * samples, im, inside)


@triton.jit
def patch_cells(patch: tl.tensor, columns: tl.tensor, SIDE: tl.constexpr) -> tuple[tl.tensor, ...]:
    """The part, row and column of each of a patch's (SIDE, 2 SIDE) values, and the value's place among them."""
    m, n, across = tl.arange(0, SIDE)[:, None], tl.arange(0, 2 * SIDE)[None, :], columns // SIDE
    return n // SIDE, patch // across * SIDE + m, patch % across * SIDE + n % SIDE, m * (2 * SIDE) + n


@triton.jit(do_not_specialize=["samples"])
def taps_bwd(
    grad_ptr: tl.tensor, corner_ptr: tl.tensor, taps_ptr: tl.tensor, node_weights_ptr: tl.tensor,
    patches_ptr: tl.tensor, starts_ptr: tl.tensor, nodes_ptr: tl.tensor, parts_ptr: tl.tensor,
    samples: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of autograd through the taps of `Gridding`. A program gathers one piece of the nodes that reach a patch."""
    run, piece = tl.program_id(1).to(tl.int64), tl.program_id(0)
    part, row, column, place = patch_cells(tl.load(patches_ptr + piece), columns, BLOCK_M)
    total = tl.full((BLOCK_M, 2 * BLOCK_M), 0, tl.float32)
    start, end = tl.load(starts_ptr + piece), tl.load(starts_ptr + piece + 1)
    while start < end:
        entry = start + tl.arange(0, BLOCK_K)
        listed = entry < end
        node = tl.load(nodes_ptr + entry, listed, 0)
        own_ptr = taps_ptr + node.to(tl.int64) * (2 * WIDTH)
        a = row - tl.load(corner_ptr + node * 2 + 1)[None, :]
        b = column - tl.load(corner_ptr + node * 2)[:, None]
        along_v = tl.load(own_ptr[None, :] + WIDTH + a, (a >= 0) & (a < WIDTH), 0.0)
        along_u = tl.load(own_ptr[:, None] + b, (b >= 0) & (b < WIDTH), 0.0)
        grad = tl.load(grad_ptr + (run * samples + (node % samples)[:, None]) * 2 + part, listed[:, None], 0.0)
        grad *= tl.load(node_weights_ptr + node // samples)[:, None]
        total = tl.dot(along_v, along_u * grad, total, input_precision="ieee")
        start += BLOCK_K
    tl.store(parts_ptr + (run * tl.num_programs(0) + piece) * (2 * BLOCK_M * BLOCK_M) + place, total)


@triton.jit(do_not_specialize=["pieces"])
def grid_bwd(
    parts_ptr: tl.tensor, flux_grad_ptr: tl.tensor, firsts_ptr: tl.tensor, out_ptr: tl.tensor,
    pieces: tl.tensor, columns: tl.tensor, cells: tl.tensor, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Adds up each patch's pieces from `taps_bwd`, and gives the last real cell the gradient of the total flux."""
    run, patch = tl.program_id(1).to(tl.int64), tl.program_id(0)
    part, row, column, place = patch_cells(patch, columns, BLOCK_M)
    total = tl.full((BLOCK_M, 2 * BLOCK_M), 0, tl.float32)
    piece, end = tl.load(firsts_ptr + patch), tl.load(firsts_ptr + patch + 1)
    while piece < end:
        total += tl.load(parts_ptr + (run * pieces + piece) * (2 * BLOCK_M * BLOCK_M) + place)
        piece += 1
    cell = part * cells + row * columns + column
    total = tl.where(cell == cells - 1, tl.load(flux_grad_ptr + run), total)
    tl.store(out_ptr + run * 2 * cells + cell, total)
