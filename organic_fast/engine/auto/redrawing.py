"""A finished image on other pixels, drawn afresh from its solutions. Sharing out its pixels' flux would blur it."""

import math
from dataclasses import replace

import numpy as np
import torch

from ...physics.frame import Frame, Picture
from ...physics.units import Array
from ..result import Reconstruction
from ..settings import Settings
from .delivery import Canvas
from .drawing import reach
from .ensemble import Member
from .posterior import Sampler

_MOST_NPIX = 2048


@torch.no_grad()
def redrawn(settings: Settings, result: Reconstruction, ps: float, origin: Array) -> Picture:
    """The whole source, knots and all, with its point `origin` (east, north) at the origin.

    The pixels are `ps` wide, or an odd multiple of that where there would be too many.
    """
    sampler = Sampler(settings, result)
    is_mean = not np.array_equal(result.image.astype(np.float32), result.cube[0])
    members = [sampler.ensemble.members[number] for number in result.restarts.kept[: None if is_mean else 1]]
    half = max(sampler.problem.frame.width / 2, *(reach(each.solution.knots).max(initial=0) for each in members))
    half += max(math.hypot(each.east, each.north) for each in members) + 3 * ps
    ps *= math.ceil(2 * half / ps / _MOST_NPIX) | 1
    canvas = Canvas(sampler.problem, Frame(2 * math.ceil(half / ps) + 1, ps))
    images = [canvas(_moved(each, *(-origin if each.turned else origin)))[0] for each in members]
    weights = [each.weight * each.solution.scene.image_flux for each in members]
    return Picture(np.average(images, axis=0, weights=weights), ps)


def _moved(member: Member, east: float, north: float) -> Member:
    return replace(member, east=member.east + east, north=member.north + north)
