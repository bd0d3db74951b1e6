"""Fitting rival stacks, and then the best of them together with the data's errors and the amplitudes of its ties.

A first fit is made with floors under the error bars, which are lowered in steps so that no precise point traps it.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...physics.noise import Bars, Noise
from ...threads import side_by_side
from ..auto.learning import Learned, change
from ..auto.ranking import floored_loss, sifted
from .building import redrawn, with_moving_layer
from .descent import descend
from .evidence import Evidence, Part
from .layers import MOVING, SHARED, Stack
from .model import Model, residuals, visibilities

log = logging.getLogger("organic_fast")

_FLOORS, _FLOOR_PASSES = (1.0, 0.3, 0.1), 40
_LOWER_FLOOR = 0.03
_ROUNDS, _PASSES = 4, 130
_REFIT = 0.25  # the change in the errors, or in the logarithm of an amplitude, that calls for another round
# If the learned offsets of calibration grow by this factor plus this many error bars in a round, that round must add
# this much to the log evidence, or it is undone.
_RUNAWAY = 1.5, 0.2, 50.0
_NULL = 0.01  # visibility
_SLIGHT = 0.2  # of the usual amplitudes
_TIE_NEEDED = 2.0  # log evidence
# The log evidence below which the source is taken as grey and still. It is high because the best of several rivals and
# ties is judged, by a linear model.
CHANGE_NEEDED = 20.0


@dataclass(frozen=True, eq=False)
class Fitted:
    stack: Stack
    learned: Learned
    evidence: float
    gain: float  # what changing adds to the logarithm of the evidence


def rivals_of(model: Model, parts: Sequence[Part], stacks: Sequence[Stack]) -> list[Fitted]:
    """Best first. If the last of the stacks changes in time, it is also tried as a steady layer and a moving one."""
    rivals = side_by_side(lambda stack: annealed(model, parts, stack), stacks)
    if len(model.axes.mjds) > 1 and rivals[-1].gain > CHANGE_NEEDED:
        rivals.append(annealed(model, parts, with_moving_layer(model, rivals[-1].stack), first=1))
    return sorted(rivals, key=lambda each: -each.evidence)


def best_of(model: Model, parts: Sequence[Part], rivals: Sequence[Fitted]) -> Fitted:
    """The first rival, fitted to the end. The linear model underrates the evidence that a small source has moved, so if
    a stack with a moving layer shows little change, the best one without such a layer is taken instead."""
    best = settled(model, parts, rivals[0])
    if best.gain < CHANGE_NEEDED and best.stack.layers[-1].kind == MOVING:
        return settled(model, parts, next(each for each in rivals if each.stack.layers[-1].kind != MOVING))
    return best


def unchanging(model: Model, parts: Sequence[Part], first: Stack) -> Fitted:
    """The grey solution of a first stack, with its own errors."""
    stack = first.with_ties([tie if tie.name == SHARED else None for tie in first.ties])
    return _improved(model, parts, stack, Bars.quoted(model.problem.data), model.problem.settings.learn_noise)


def from_still(model: Model, parts: Sequence[Part], first: Stack, still: Fitted) -> Fitted:
    """Under the still image's errors, so with only the changes that its calibration leaves over."""
    bars = still.learned.bars
    slight = [x if x.name == SHARED else x.with_amplitude(x.amplitude * _SLIGHT) for x in first.ties]
    found = _improved(model, parts, fitted(model, first.with_ties(slight), bars, _PASSES), bars, False)
    return replace(found, learned=still.learned)


def fitted(model: Model, stack: Stack, bars: Bars, passes: int, level: float = 0) -> Stack:
    """`level` is that of the floors, as in `auto.ranking.fitted`."""
    problem, stack = model.problem, redrawn(stack)
    loss = floored_loss(problem.data, bars, level, problem.faintest_among(visibilities(model, stack)))
    return descend(model, [stack], loss, passes)[0]


def annealed(model: Model, parts: Sequence[Part], stack: Stack, first: int = 0) -> Fitted:
    """Under falling floors, from the `first` of them."""
    for level in _FLOORS[first:]:
        stack = fitted(model, stack, _floored_bars(model, stack, level), _FLOOR_PASSES, level)
    return _with_amplitudes(Evidence(parts, stack, _floored_bars(model, stack, _FLOORS[-1]), False), False)


def _floored_bars(model: Model, stack: Stack, level: float) -> Bars:
    """The quoted errors with floors. Points that the stack misses widely are set aside, before they can bend it."""
    data = model.problem.data
    return sifted(Bars.quoted(data).softened(data, level), abs(residuals(model, stack)))


def settled(model: Model, parts: Sequence[Part], start: Fitted) -> Fitted:
    bars, learn_noise = _floored_bars(model, start.stack, _LOWER_FLOOR), model.problem.settings.learn_noise
    stack = fitted(model, start.stack, bars, _FLOOR_PASSES, _LOWER_FLOOR)
    if not learn_noise:
        stack = fitted(model, stack, bars := Bars.quoted(model.problem.data), _PASSES)
    return _improved(model, parts, stack, bars, learn_noise)


def _improved(model: Model, parts: Sequence[Part], stack: Stack, bars: Bars, learn_noise: bool) -> Fitted:
    """The errors, the amplitudes and the images, each in turn."""
    settings, rounds = model.problem.settings, list[Fitted]()
    for number in range(_ROUNDS):
        evidence = Evidence(parts, stack, bars, learn_noise)
        now, before, bars = _with_amplitudes(evidence, number > 0), bars, evidence.learned.bars
        strong = [scale for scale, tie in zip(evidence.scales, stack.ties, strict=False) if tie.values.size > 100]
        last = number > 0 and max(change(before, bars), *abs(np.log(strong))) < _REFIT
        passes = settings.recipe.steps if last or number == _ROUNDS - 1 else _PASSES
        stack = fitted(model, now.stack, bars, passes)
        # Near a null of the visibility a phase can be caught half a turn off. A fit under floors lets it cross over.
        if len(stack.costs) < passes and model.problem.faintest_among(visibilities(model, stack)).min() < _NULL:
            stack = fitted(model, fitted(model, stack, bars, passes, _LOWER_FLOOR), bars, passes)
        rounds.append(replace(now, stack=stack, evidence=evidence.after(float(stack.costs[-1]))))
        log.debug("fitted: evidence %.1f after %d passes", rounds[-1].evidence, len(stack.costs))
        if number and _offsets_run_away(*rounds[-2:]):
            return rounds[-2]
        if last or not stack.varies:
            break
    return rounds[-1]


def _offsets_run_away(before: Fitted, after: Fitted) -> bool:
    """A faint halo and a gain in V2 can undo each other, and would grow from round to round for almost no evidence."""
    old, new = (np.sqrt(np.mean((x.learned.bars.offset / before.learned.bars.own) ** 2)) for x in (before, after))
    return bool(new > _RUNAWAY[0] * old + _RUNAWAY[1] and after.evidence < before.evidence + _RUNAWAY[2])


def _with_amplitudes(evidence: Evidence, prune: bool) -> Fitted:
    """With the amplitudes that suit it. With `prune`, the ties and knots that the data do not need are dropped."""
    evidence.choose_amplitudes()
    stack = evidence.tied()
    changes = [number for number, tie in enumerate(stack.ties) if tie.name != SHARED]
    gain, gains = evidence.gain(changes), {number: evidence.gain([number]) for number in changes if prune}
    told = (
        f"{t.name} {t.acts_on} {t.amplitude:.2g} ({gains.get(n, 0):.0f})"
        for n, t in enumerate(stack.ties)
        if t.is_learned
    )
    log.debug("planes: evidence %.1f, of which change %.1f: %s", evidence.value, gain, "; ".join(told))
    log.debug("errors: %s", Noise(evidence.learned.levels, evidence.learned.distrusted).lines())
    if prune:
        dropped: list[int] = []
        for number in sorted(gains, key=gains.__getitem__):  # two ties may each do without the other, but not both
            if gains[number] < _TIE_NEEDED and evidence.gain([*dropped, number]) < _TIE_NEEDED:
                dropped.append(number)
        stack = stack.with_ties([None if number in dropped else tie for number, tie in enumerate(stack.ties)])
        needless = evidence.needless_knots()
        stack = replace(stack, layers=tuple(x for number, x in enumerate(stack.layers) if number not in needless))
    return Fitted(stack, evidence.learned, evidence.value, gain)
