"""From the grid to the visibilities of the image and the stars together, and back.

Complex values at samples are (runs, samples, 2). Gradients are d/d(real) + i d/d(imaginary).
"""

import math

import triton
import triton.language as tl

from ...physics.sparco import PARAMETERS

WAVE0, FSTAR, DSTAR, XSTAR, YSTAR, DENV, FSEC, DSEC, XSEC, YSEC, FBKG, DBKG = (
    tl.constexpr(PARAMETERS.index(name))
    for name in ("wave0", "fstar", "dstar", "xstar", "ystar", "denv", "fsec", "dsec", "xsec", "ysec", "fbkg", "dbkg")
)
VALUES = tl.constexpr(len(PARAMETERS))
# A row of sums over samples: the gradient of each SPARCO value, then that of the image's total flux.
TOTAL_FLUX, SUMS = VALUES, tl.constexpr(16)


@triton.jit
def spectra(sparco_ptr: tl.tensor, wave: tl.tensor) -> tuple[tl.tensor, ...]:
    """log(wave / wave0), and the relative spectra of primary, secondary, image and background."""
    colour = tl.log(wave / tl.load(sparco_ptr + WAVE0).to(tl.float32))
    star = tl.exp(colour * tl.load(sparco_ptr + DSTAR).to(tl.float32))
    second = tl.exp(colour * tl.load(sparco_ptr + DSEC).to(tl.float32))
    image = tl.exp(colour * tl.load(sparco_ptr + DENV).to(tl.float32))
    return colour, star, second, image, tl.exp(colour * tl.load(sparco_ptr + DBKG).to(tl.float32))


@triton.jit
def fractions(sparco_ptr: tl.tensor) -> tuple[tl.tensor, ...]:
    """The fluxes at wave0 of primary, secondary, image and background."""
    star, second, background = tl.load(sparco_ptr + FSTAR), tl.load(sparco_ptr + FSEC), tl.load(sparco_ptr + FBKG)
    image = 1 - star - second - background
    return star.to(tl.float32), second.to(tl.float32), image.to(tl.float32), background.to(tl.float32)


@triton.jit
def point_source(x_ptr: tl.tensor, y_ptr: tl.tensor, u: tl.tensor, v: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    turns = u * tl.load(x_ptr).to(tl.float32) + v * tl.load(y_ptr).to(tl.float32)
    phase = (turns - tl.floor(turns + 0.5)) * (-2 * math.pi)
    return tl.cos(phase), tl.sin(phase)


@triton.jit(do_not_specialize=["samples"])
def visibilities_fwd(
    grid_ptr: tl.tensor, corner_ptr: tl.tensor, taps_ptr: tl.tensor,
    sparco_ptr: tl.tensor, disc_ptr: tl.tensor, uv_ptr: tl.tensor, wave_ptr: tl.tensor,
    image_ptr: tl.tensor, vis_ptr: tl.tensor, samples: tl.tensor, columns: tl.tensor, cells: tl.tensor,
    WIDTH: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of `PlainLikelihood.stars` and `PlainLikelihood.visibilities`, with the taps of `Gridding`."""
    run = tl.program_id(1).to(tl.int64)
    wanted = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    inside, sample = wanted < samples, tl.minimum(wanted, samples - 1)
    grid_ptr += run * 2 * cells
    tap = tl.arange(0, WIDTH)[None, :]
    cell = (tl.load(corner_ptr + sample * 2 + 1) * columns + tl.load(corner_ptr + sample * 2))[:, None] + tap
    taps_ptr += sample[:, None] * (2 * WIDTH)
    real = tl.full((BLOCK_M, WIDTH), 0, tl.float32)
    imag = tl.full((BLOCK_M, WIDTH), 0, tl.float32)
    for row in range(WIDTH):
        along_v = tl.load(taps_ptr + WIDTH + row)
        real += along_v * tl.load(grid_ptr + row * columns + cell)
        imag += along_v * tl.load(grid_ptr + cells + row * columns + cell)
    along_u, flux = tl.load(taps_ptr + tap), tl.load(grid_ptr + cells - 1)
    image_re, image_im = tl.sum(real * along_u, 1) / flux, tl.sum(imag * along_u, 1) / flux

    sparco_ptr += run * VALUES
    at, u, v = run * samples + sample, tl.load(uv_ptr + sample * 2), tl.load(uv_ptr + sample * 2 + 1)
    _, star, second, image, background = spectra(sparco_ptr, tl.load(wave_ptr + sample))
    f_star, f_second, f_image, f_background = fractions(sparco_ptr)
    star, second, image = star * f_star, second * f_second, image * f_image
    total = star + second + image + background * f_background
    star *= tl.load(disc_ptr + at)
    star_re, star_im = point_source(sparco_ptr + XSTAR, sparco_ptr + YSTAR, u, v)
    second_re, second_im = point_source(sparco_ptr + XSEC, sparco_ptr + YSEC, u, v)
    tl.store(image_ptr + at * 2, image_re, inside)
    tl.store(image_ptr + at * 2 + 1, image_im, inside)
    tl.store(vis_ptr + at * 2, (star * star_re + second * second_re + image * image_re) / total, inside)
    tl.store(vis_ptr + at * 2 + 1, (star * star_im + second * second_im + image * image_im) / total, inside)


@triton.jit(do_not_specialize=["samples", "points"])
def visibilities_bwd(
    slopes_ptr: tl.tensor, divisor_ptr: tl.tensor, starts_ptr: tl.tensor, points_ptr: tl.tensor, signs_ptr: tl.tensor,
    sparco_ptr: tl.tensor, disc_ptr: tl.tensor, uv_ptr: tl.tensor, wave_ptr: tl.tensor,
    image_ptr: tl.tensor, vis_ptr: tl.tensor, grid_ptr: tl.tensor, grad_ptr: tl.tensor, parts_ptr: tl.tensor,
    samples: tl.tensor, points: tl.tensor, cells: tl.tensor, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of autograd from `PlainLikelihood.observables` to the unnormalised samples and the SPARCO values."""
    run = tl.program_id(1).to(tl.int64)
    wanted = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    inside, sample = wanted < samples, tl.minimum(wanted, samples - 1)
    first = tl.load(starts_ptr + sample)
    uses = tl.where(inside, tl.load(starts_ptr + sample + 1) - first, 0)
    dsquare = tl.full((BLOCK_M,), 0, tl.float32)
    dangle = tl.full((BLOCK_M,), 0, tl.float32)
    use, most = 0, tl.max(uses, 0)
    while use < most:
        used = use < uses
        slope = tl.load(slopes_ptr + run * points + tl.load(points_ptr + first + use, used, 0), used, 0.0)
        sign = tl.load(signs_ptr + first + use, used, 0.0)
        dsquare += tl.where(sign == 0, slope, 0.0)
        dangle += sign * slope
        use += 1
    if divisor_ptr is not None:
        dsquare /= tl.load(divisor_ptr + run)
        dangle /= tl.load(divisor_ptr + run)

    sparco_ptr += run * VALUES
    at, u, v = run * samples + sample, tl.load(uv_ptr + sample * 2), tl.load(uv_ptr + sample * 2 + 1)
    colour, star, second, image, background = spectra(sparco_ptr, tl.load(wave_ptr + sample))
    f_star, f_second, f_image, f_background = fractions(sparco_ptr)
    total = star * f_star + second * f_second + image * f_image + background * f_background
    re, im = tl.load(vis_ptr + at * 2), tl.load(vis_ptr + at * 2 + 1)
    square = re * re + im * im
    dangle /= tl.where(square == 0, 1.0, square)
    dre, dim = (2 * dsquare * re - dangle * im) / total, (2 * dsquare * im + dangle * re) / total
    share = image * f_image / tl.load(grid_ptr + run * 2 * cells + cells - 1)
    tl.store(grad_ptr + at * 2, dre * share, inside)
    tl.store(grad_ptr + at * 2 + 1, dim * share, inside)

    # Each component's flux adds its own visibility to the numerator, and one to the denominator.
    disc = tl.load(disc_ptr + at)
    star_re, star_im = point_source(sparco_ptr + XSTAR, sparco_ptr + YSTAR, u, v)
    second_re, second_im = point_source(sparco_ptr + XSEC, sparco_ptr + YSEC, u, v)
    dilution = dre * re + dim * im
    along_image = dre * tl.load(image_ptr + at * 2) + dim * tl.load(image_ptr + at * 2 + 1)
    dstar = (disc * (dre * star_re + dim * star_im) - dilution) * star
    dsecond = (dre * second_re + dim * second_im - dilution) * second
    dimage, dbackground = (along_image - dilution) * image, -dilution * background
    star_turns = (dim * star_re - dre * star_im) * disc * star * f_star * (-2 * math.pi)
    second_turns = (dim * second_re - dre * second_im) * second * f_second * (-2 * math.pi)
    parts_ptr += (run * tl.num_programs(0) + tl.program_id(0)) * SUMS
    tl.store(parts_ptr + FSTAR, tl.sum(dstar - dimage, 0))
    tl.store(parts_ptr + FSEC, tl.sum(dsecond - dimage, 0))
    tl.store(parts_ptr + FBKG, tl.sum(dbackground - dimage, 0))
    tl.store(parts_ptr + DSTAR, tl.sum(dstar * colour, 0) * f_star)
    tl.store(parts_ptr + DSEC, tl.sum(dsecond * colour, 0) * f_second)
    tl.store(parts_ptr + DENV, tl.sum(dimage * colour, 0) * f_image)
    tl.store(parts_ptr + DBKG, tl.sum(dbackground * colour, 0) * f_background)
    tl.store(parts_ptr + XSTAR, tl.sum(star_turns * u, 0))
    tl.store(parts_ptr + YSTAR, tl.sum(star_turns * v, 0))
    tl.store(parts_ptr + XSEC, tl.sum(second_turns * u, 0))
    tl.store(parts_ptr + YSEC, tl.sum(second_turns * v, 0))
    tl.store(parts_ptr + TOTAL_FLUX, -tl.sum(along_image * share, 0))


@triton.jit(do_not_specialize=["samples"])
def grid_bwd(
    grad_ptr: tl.tensor, sums_ptr: tl.tensor, corner_ptr: tl.tensor, taps_ptr: tl.tensor,
    starts_ptr: tl.tensor, samples_ptr: tl.tensor, out_ptr: tl.tensor,
    samples: tl.tensor, columns: tl.tensor, cells: tl.tensor,
    WIDTH: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_K: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of autograd through the taps of `Gridding`. Each patch of cells gathers the samples that reach it."""
    run, patch, across = tl.program_id(1).to(tl.int64), tl.program_id(0), columns // BLOCK_M
    row = (patch // across * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    n = tl.arange(0, 2 * BLOCK_M)[None, :]
    part, column = n // BLOCK_M, patch % across * BLOCK_M + n % BLOCK_M
    total = tl.full((BLOCK_M, 2 * BLOCK_M), 0, tl.float32)
    start, end = tl.load(starts_ptr + patch), tl.load(starts_ptr + patch + 1)
    while start < end:
        entry = start + tl.arange(0, BLOCK_K)
        listed = entry < end
        sample = tl.load(samples_ptr + entry, listed, 0)
        a = row - tl.load(corner_ptr + sample * 2 + 1)[None, :]
        b = column - tl.load(corner_ptr + sample * 2)[:, None]
        along_v = tl.load(taps_ptr + sample[None, :] * (2 * WIDTH) + WIDTH + a, (a >= 0) & (a < WIDTH), 0.0)
        along_u = tl.load(taps_ptr + sample[:, None] * (2 * WIDTH) + b, (b >= 0) & (b < WIDTH), 0.0)
        grad = tl.load(grad_ptr + (run * samples + sample[:, None]) * 2 + part, listed[:, None], 0.0)
        total = tl.dot(along_v, along_u * grad, total, input_precision="ieee")
        start += BLOCK_K
    cell = part * cells + row * columns + column
    total = tl.where(cell == cells - 1, tl.load(sums_ptr + run * SUMS + TOTAL_FLUX), total)
    tl.store(out_ptr + run * 2 * cells + cell, total)
