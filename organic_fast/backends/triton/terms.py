"""From visibilities to squared visibilities, closure phases and chi2."""

import math

import triton
import triton.language as tl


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


@triton.jit(do_not_specialize=["samples", "points"])
def terms_fwd(
    vis_ptr: tl.tensor, legs_ptr: tl.tensor, signs_ptr: tl.tensor, value_ptr: tl.tensor, error_ptr: tl.tensor,
    weights_ptr: tl.tensor, observables_ptr: tl.tensor, slopes_ptr: tl.tensor, parts_ptr: tl.tensor,
    samples: tl.tensor, points: tl.tensor, LOW_CP: tl.constexpr, BLOCK_M: tl.constexpr,
) -> None:  # fmt: skip
    """Twin of `PlainLikelihood.observables`, `residuals` and `forward`, with fdata's slope for each observable."""
    run = tl.program_id(1).to(tl.int64)
    wanted = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    inside, point = wanted < points, tl.minimum(wanted, points - 1)
    vis_ptr += run * samples * 2
    leg_ptr, sign = vis_ptr + tl.load(legs_ptr + point) * 2, tl.load(signs_ptr + point)
    re, im = tl.load(leg_ptr), tl.load(leg_ptr + 1)
    square = re * re + im * im
    im *= sign
    for leg in tl.static_range(1, 3):
        leg_ptr = vis_ptr + tl.load(legs_ptr + leg * points + point) * 2
        leg_re, leg_im = tl.load(leg_ptr), tl.load(leg_ptr + 1) * tl.load(signs_ptr + leg * points + point)
        re, im = re * leg_re - im * leg_im, re * leg_im + im * leg_re
    is_v2 = sign == 0
    observable = tl.where(is_v2, square, angle(re, im))

    difference = observable - tl.load(value_ptr + point)
    phase = difference - tl.floor(difference * (0.5 / math.pi) + 0.5) * (2 * math.pi)
    if LOW_CP:
        residual = tl.where(is_v2, difference, phase)
        half_slope = residual
    else:
        residual = tl.where(is_v2, difference, tl.sin(phase * 0.5) * 2)
        half_slope = tl.where(is_v2, difference, tl.sin(phase))
    at, error = run * points + point, tl.load(error_ptr + point)
    weight = tl.load(weights_ptr + at, inside, 0.0)
    residual /= error
    tl.store(observables_ptr + at, observable, inside)
    tl.store(slopes_ptr + at, 2 * weight * (half_slope / error) / error, inside)
    tl.store(parts_ptr + run * tl.num_programs(0) + tl.program_id(0), tl.sum(weight * residual * residual, 0))
