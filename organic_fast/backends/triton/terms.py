"""From visibilities to observables and the loss, and back, by the tables of physics/links.py."""

import math

import triton
import triton.language as tl

from ...physics import links

POWER, LOG_POWER, PHASE = (tl.constexpr(summed.value) for summed in links.Summed)
RANK, FAINTEST = tl.constexpr(links.RANK), tl.constexpr(links.FAINTEST)


@triton.jit
def angle(re: tl.tensor, im: tl.tensor) -> tl.tensor:
    """atan2, which Triton's interpreter lacks. Nine terms of the series are good to 3e-9 within tan(pi / 8)."""
    x, y = tl.abs(re), tl.abs(im)
    steep = y > x
    large = tl.where(steep, y, x)
    t = tl.where(steep, x, y) / tl.where(large == 0, 1.0, large)
    far = t > 0.41421356
    t = tl.where(far, (t - 1) / (t + 1), t)
    series = t * 0
    for i in tl.static_range(9):
        series = 1 / (17 - 2 * i) - series * t * t
    result = series * t + tl.where(far, math.pi / 4, 0.0)
    result = tl.where(steep, math.pi / 2 - result, result)
    result = tl.where(re < 0, math.pi - result, result)
    return tl.where(im < 0, -result, result)


@triton.jit
def turns(phase: tl.tensor) -> tl.tensor:
    """The nearest whole number of turns, in radians."""
    return tl.floor(phase * (0.5 / math.pi) + 0.5) * (2 * math.pi)


@triton.jit(do_not_specialize=["samples", "points", "first", "count"])
def sums_fwd(
    vis_ptr: tl.tensor, index_ptr: tl.tensor, factors_ptr: tl.tensor, sums_ptr: tl.tensor,
    samples: tl.tensor, points: tl.tensor, first: tl.tensor, count: tl.tensor,
    SUMMED: tl.constexpr, LEGS: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of the sums in `_Observe`, for the `count` points of one observable."""
    run = tl.program_id(1).to(tl.int64)
    wanted = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    point = tl.minimum(wanted, count - 1)
    total = tl.full((BLOCK_M,), 0, tl.float32)
    for leg in tl.static_range(LEGS):
        leg_ptr = vis_ptr + (run * samples + tl.load(index_ptr + leg * count + point)) * 2
        re, im = tl.load(leg_ptr), tl.load(leg_ptr + 1)
        value = re * re + im * im
        if SUMMED == PHASE:
            value = angle(re, im)
        elif SUMMED == LOG_POWER:
            value = tl.log(tl.where(value < FAINTEST, FAINTEST, value))
        total += tl.load(factors_ptr + leg * count + point) * value
    tl.store(sums_ptr + run * points + first + point, total, wanted < count)


@triton.jit(do_not_specialize=["points", "first", "groups"])
def trends_fwd(
    x_ptr: tl.tensor, starts_ptr: tl.tensor, members_ptr: tl.tensor, from_ptr: tl.tensor, onto_ptr: tl.tensor,
    target_ptr: tl.tensor, followed_ptr: tl.tensor, points: tl.tensor, first: tl.tensor, groups: tl.tensor,
    BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of `_Detrend`, in place. With no target, and with `from` and `onto` swapped, it is the transpose."""
    x_ptr += tl.program_id(1).to(tl.int64) * points + first
    group, k = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M), tl.arange(0, 4)[None, :]
    start = tl.load(starts_ptr + group, group < groups, 0)
    size = tl.load(starts_ptr + group + 1, group < groups, 0) - start
    trend, most = tl.full((BLOCK_M, 4), 0, tl.float32), tl.max(size, 0)
    for sweep in tl.static_range(2):
        i, last = 0, tl.full((BLOCK_M,), 0, tl.float32)
        while i < most:
            inside = i < size
            at_ptr = x_ptr + tl.load(members_ptr + start + i, inside, 0)
            x, cell, held = tl.load(at_ptr, inside, 0.0), (start + i)[:, None] * RANK + k, inside[:, None] & (k < RANK)
            if target_ptr is not None:
                x -= tl.load(target_ptr + start + i, inside, 0.0)
            if followed_ptr is not None:
                x -= turns(x - last)
                last = tl.where(tl.load(followed_ptr + start + i, inside, 0) != 0, x, last)
            if sweep == 0:
                trend += tl.load(from_ptr + cell, held, 0.0) * x[:, None]
            else:
                x -= tl.sum(tl.load(onto_ptr + cell, held, 0.0) * trend, 1)
                if target_ptr is not None:
                    x += tl.load(target_ptr + start + i, inside, 0.0)
                tl.debug_barrier()  # several warps may hold one element, and all must read it before any writes it
                tl.store(at_ptr, x, inside)
            i += 1


@triton.jit(do_not_specialize=["points"])
def terms_fwd(
    sums_ptr: tl.tensor, summed_ptr: tl.tensor, loss_ptr: tl.tensor, observables_ptr: tl.tensor,
    residuals_ptr: tl.tensor, rises_ptr: tl.tensor, slopes_ptr: tl.tensor, parts_ptr: tl.tensor, points: tl.tensor,
    ROWS: tl.constexpr, LOW_CP: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of `PlainMisfit` from the sums on, without common errors. A rise is a residual's derivative for its sum."""
    run = tl.program_id(1).to(tl.int64)
    wanted = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    inside, point = wanted < points, tl.minimum(wanted, points - 1)
    at, summed = run * points + point, tl.load(summed_ptr + point)
    x = tl.load(sums_ptr + at)
    rise = tl.exp(tl.where(summed == LOG_POWER, x, 0.0))
    observable = tl.where(summed == PHASE, x - turns(x), tl.where(summed == LOG_POWER, rise, x))
    tl.store(observables_ptr + at, observable, inside)
    if loss_ptr is not None:
        loss_ptr += run * ROWS * points + point
        residual = observable - tl.load(loss_ptr)
        phase = residual - turns(residual)
        if not LOW_CP:
            rise = tl.where(summed == PHASE, tl.cos(phase * 0.5), rise)
            phase = tl.sin(phase * 0.5) * 2
        residual = tl.where(summed == PHASE, phase, residual)
        if ROWS == 2:
            weighted = tl.load(loss_ptr + points, inside, 0.0) * residual
            tl.store(slopes_ptr + at, 2 * weighted * rise, inside)
            tl.store(parts_ptr + run * tl.num_programs(0) + tl.program_id(0), tl.sum(weighted * residual, 0))
        else:
            tl.store(residuals_ptr + at, residual, inside)
    tl.store(rises_ptr + at, rise, inside)


@triton.jit(do_not_specialize=["points", "blocks"])
def common_errors_fwd(
    starts_ptr: tl.tensor, members_ptr: tl.tensor, loss_ptr: tl.tensor, residuals_ptr: tl.tensor, rises_ptr: tl.tensor,
    slopes_ptr: tl.tensor, parts_ptr: tl.tensor, points: tl.tensor, blocks: tl.tensor, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of the end of `PlainMisfit.forward`, where each block's common error takes its most likely size."""
    run = tl.program_id(1).to(tl.int64)
    block = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    start = tl.load(starts_ptr + block, block < blocks, 0)
    length = tl.load(starts_ptr + block + 1, block < blocks, 0) - start
    factor_ptr, at, most = loss_ptr + (run * 3 + 1) * points, run * points, tl.max(length, 0)
    i, pull, stiffness = 0, tl.full((BLOCK_M,), 0, tl.float32), tl.full((BLOCK_M,), 1, tl.float32)
    while i < most:
        inside = i < length
        p = tl.load(members_ptr + start + i, inside, 0)
        common = tl.load(factor_ptr + points + p, inside, 0.0)
        weight = tl.load(factor_ptr + p, inside, 0.0) * common
        pull += weight * tl.load(residuals_ptr + at + p, inside, 0.0)
        stiffness += weight * common
        i += 1
    size = pull / stiffness
    i, total = 0, size * size
    while i < most:
        inside = i < length
        p = tl.load(members_ptr + start + i, inside, 0)
        rest = tl.load(residuals_ptr + at + p, inside, 0.0) - size * tl.load(factor_ptr + points + p, inside, 0.0)
        weighted = tl.load(factor_ptr + p, inside, 0.0) * rest
        tl.store(slopes_ptr + at + p, 2 * weighted * tl.load(rises_ptr + at + p, inside, 0.0), inside)
        total += weighted * rest
        i += 1
    tl.store(parts_ptr + run * tl.num_programs(0) + tl.program_id(0), tl.sum(total, 0))


@triton.jit(do_not_specialize=["samples", "points"])
def sums_bwd(
    slopes_ptr: tl.tensor, divisor_ptr: tl.tensor, starts_ptr: tl.tensor, points_ptr: tl.tensor,
    factors_ptr: tl.tensor, summed_ptr: tl.tensor, vis_ptr: tl.tensor, grad_ptr: tl.tensor,
    samples: tl.tensor, points: tl.tensor, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of autograd from the sums to the visibilities. Each sample gathers from the points that use it."""
    run = tl.program_id(1).to(tl.int64)
    wanted = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    inside, sample = wanted < samples, tl.minimum(wanted, samples - 1)
    at = (run * samples + sample) * 2
    re, im = tl.load(vis_ptr + at), tl.load(vis_ptr + at + 1)
    power = re * re + im * im
    inverse = tl.where(power > FAINTEST, 1 / tl.maximum(power, FAINTEST), 0.0)
    first = tl.load(starts_ptr + sample)
    uses = tl.where(inside, tl.load(starts_ptr + sample + 1) - first, 0)
    radial, around = tl.full((BLOCK_M,), 0, tl.float32), tl.full((BLOCK_M,), 0, tl.float32)
    use, most = 0, tl.max(uses, 0)
    while use < most:
        used = use < uses
        point = tl.load(points_ptr + first + use, used, 0)
        slope = tl.load(slopes_ptr + run * points + point, used, 0.0) * tl.load(factors_ptr + first + use, used, 0.0)
        summed = tl.load(summed_ptr + point)
        slope = tl.where(summed == POWER, slope, slope * inverse)
        radial += tl.where(summed == PHASE, 0.0, 2 * slope)
        around += tl.where(summed == PHASE, slope, 0.0)
        use += 1
    if divisor_ptr is not None:
        radial /= tl.load(divisor_ptr + run)
        around /= tl.load(divisor_ptr + run)
    tl.store(grad_ptr + at, radial * re - around * im, inside)
    tl.store(grad_ptr + at + 1, radial * im + around * re, inside)
