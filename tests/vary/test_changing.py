"""Reconstructions with `vary`, their files and their errors."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from astropy.io import fits
from astropy.wcs import WCS
from changing_cases import (
    LINE_STAR,
    MJDS,
    PS,
    QUICK,
    REST,
    STAR,
    STEADY,
    WAVES,
    centroid,
    everything,
    nights,
    observed,
    rotating,
    spot,
)
from PIL import Image

import organic_fast as of
from organic_fast.backends.cpu import kernels
from organic_fast.engine.auto.ensemble import Member
from organic_fast.engine.planes import evidence, starts
from organic_fast.engine.planes.descent import descend
from organic_fast.engine.planes.linear import StackLinear
from organic_fast.engine.planes.model import residuals
from organic_fast.engine.planes.posterior import PlaneSampler
from organic_fast.engine.planes.reconstruction import model_of
from organic_fast.engine.settings import check_settings

pytestmark = pytest.mark.skipif(not kernels.available(), reason="whole reconstructions need the C++ kernels")

PLACES = np.array([[3, 0], [0, 3], [-3, 0]])
ORBIT = np.array([0.8 * spot(0, 0, 2) + 0.2 * spot(*place, 0.7) for place in PLACES])
COOLING = np.array([spot(0, 0, 1.5) + 0.1 * (wave / 1.5e-6) ** 6 * spot(4, 2, 1.2) for wave in WAVES])


def misplaced(result, truth, **place):
    return of.misplaced(result.at(**place), truth, result.ps, 1.5, truth_ps=PS)


@pytest.fixture(scope="module")
def moved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("moved")
    data = observed(ORBIT, nights(MJDS), mjds=MJDS)
    return of.bootstrap(data, STAR, vary="time", nboot=8, out=folder, plots=False, **QUICK), folder


@pytest.fixture(scope="module")
def coloured():
    data = observed(COOLING, nights([59000], WAVES), wavelengths=WAVES)
    return of.reconstruct(data, STAR, vary="wavelength", **QUICK)


@pytest.fixture(scope="module")
def spinning():
    return of.reconstruct(rotating(), LINE_STAR, vary="wavelength", **QUICK)


def test_each_epoch_is_recovered(moved):
    result = moved[0].result
    assert result.fdata < 1.3 and result.noise.as_quoted
    for mjd, truth in zip(MJDS, ORBIT, strict=True):  # the mean image misplaces 11% or more
        assert misplaced(result, truth, mjd=mjd + 2, wavelength=9e-6) < 0.05
    assert result.at(mjd="2020-06-10") == pytest.approx(result.planes.images[1, 0])


def test_the_move_is_significant_and_its_error_holds_the_truth(moved):
    errors, _ = moved
    change = errors.change(mjd=(MJDS[0], MJDS[2]))
    assert change.is_significant and centroid(change.sigmas.clip(0) ** 4)[0] < -2
    shift = change.measure(lambda image: centroid(image)[0])
    assert abs(shift.value + 0.2 * 6) < 3 * shift.error < 0.6
    assert not errors.change(mjd=(MJDS[0], MJDS[0] + 1)).is_significant
    place = errors.circle(*PLACES[0], 1.5)
    assert errors.at(mjd=MJDS[0]).flux(place).value > 2 * errors.at(mjd=MJDS[2]).flux(place).value
    with pytest.raises(of.InputError, match="two wavelengths or two dates"):
        errors.change(mjd=MJDS[0])


def test_a_bootstrap_of_planes_is_stored_whole(moved):
    errors, folder = moved
    assert np.array_equal(of.load_bootstrap(folder).planes, errors.planes)
    assert fits.getdata(folder / "bootstrap_planes.fits")[1] == pytest.approx(errors.at(mjd=MJDS[1]).std)
    with pytest.raises(of.InputError, match="whose vary"):
        of.bootstrap(errors.result.data, STAR, nboot=16, out=folder, **QUICK)


def test_epochs_are_saved_with_their_dates_and_an_animation(moved, tmp_path):
    moved[0].result.save(tmp_path)
    with fits.open(tmp_path / "planes.fits") as hdus, Image.open(tmp_path / "planes.gif") as animation:
        assert WCS(hdus[0].header, hdus, fix=False).wcs_pix2world(0, 0, [0, 1, 2], 0)[2] == pytest.approx(MJDS)
        assert animation.n_frames == 3


def test_colour_and_each_planes_flux_are_recovered(coloured):
    assert coloured.fdata < 1.3
    for wave, truth in zip(WAVES[[0, -1]], COOLING[[0, -1]], strict=True):  # which differ by 40%
        assert misplaced(coloured, truth, wavelength=wave) < 0.07
    gains = COOLING.sum(axis=(1, 2))
    assert coloured.planes.gains[0, [0, -1]] == pytest.approx(
        gains[[0, -1]] / np.interp(1.65e-6, WAVES, gains), rel=0.05
    )
    index, kelvin, clump, middle = coloured.planes.colour(), coloured.planes.temperature(), (19, 8), (16, 15)
    assert index[clump] > index[middle] + 3 and 800 < kelvin[clump] < 1500
    with pytest.raises(of.InputError, match="does not reach"):
        coloured.at(wavelength=10e-6)


def test_draws_come_from_each_of_the_grey_images_outlines(coloured):
    settings, stack = check_settings(coloured.data, STAR, vary="wavelength", **QUICK), coloured.planes.stack
    problem, field = model_of(settings, coloured.frame).problem, stack.ties[0]
    waves = field.amplitude * field.values.reshape(problem.field.waves, -1)
    best = replace(coloured.ensemble.members[0].solution, waves=waves)
    wider = replace(best, outline=replace(best.outline, size=1.3 * best.outline.size))
    members = Member(best, 0.4), Member(wider, 0.4), Member(wider.with_knots(np.array([[0.1, 3, 3, 0]])), 0.2)
    grey = replace(coloured, ensemble=replace(coloured.ensemble, members=members))
    (other,) = starts.other_outlines(problem, grey, stack)  # the one with a knot is another kind of source
    both = replace(coloured.ensemble, members=(Member(best, 1), other))
    sampler = PlaneSampler(settings, replace(coloured, ensemble=both))
    assert max(fdata for *_, fdata in sampler([1, 2])) < 1.5 * coloured.fdata
    sizes = {start.stack.layers[0].outline.size for start in sampler._starts.values()}
    assert sizes == {best.outline.size, wider.outline.size}


def test_the_delivered_planes_give_the_delivered_fit(coloured):
    planes = coloured.planes
    cube = planes.images[0] * planes.gains[0, :, None, None]
    like = of.Likelihood(coloured.data, coloured.sparco, 32, PS, wavelengths=planes.wavelengths)
    assert like.value_and_gradient(cube)[0] == pytest.approx(coloured.fdata, rel=1e-3)


def test_planes_are_saved_with_their_wavelengths_and_load_again(coloured, tmp_path):
    coloured.save(tmp_path, plots=False)
    with fits.open(tmp_path / "planes.fits") as hdus:
        waves = WCS(hdus[0].header, hdus, fix=False).wcs_pix2world(0, 0, np.arange(len(hdus[0].data)), 0)[2]
        assert waves == pytest.approx(coloured.planes.wavelengths, rel=1e-9, abs=0)
    assert np.array_equal(of.load(tmp_path).at(2.1e-6), coloured.at(2.1e-6))
    assert np.array_equal(fits.getdata(tmp_path / "colour.fits"), coloured.planes.colour(), equal_nan=True)


def test_the_velocity_map_turns_the_right_way(spinning, tmp_path):
    line = spinning.planes.line(rest=REST)
    assert spinning.fdata < 1.3 and spinning.planes.line().rest == pytest.approx(REST, rel=3e-5)
    assert line.velocity[16, 12] > 40 and line.velocity[16, 18] < -40  # east is to the left
    assert line.channels.sum(axis=(1, 2)).max() == pytest.approx(0.6 * 0.8 * 0.936, rel=0.1)
    spinning.save(tmp_path)
    assert {"line0.fits", "line0.png", "planes.png", "planes_spectra.png"} <= {x.name for x in tmp_path.iterdir()}


def test_a_miscalibrated_still_source_stays_still_and_gets_no_note(monkeypatch):
    greys, reconstruction = [], starts.reconstruction
    monkeypatch.setattr(starts, "reconstruction", lambda settings: greys.append(reconstruction(settings)) or greys[-1])
    data = observed(STEADY, nights(MJDS[:2], hours=(-2, 2)), row_error={"v2": 0.05, "cp": 1}, night_error={"v2": 0.04})
    result = of.reconstruct(data, STAR, vary=["time", "wavelength"], **QUICK)
    assert result.planes.stack is None and result.at(1.8e-6, MJDS[1]) == pytest.approx(greys[0].image, rel=1e-5)
    assert greys[0].fdata > 2 and not any("vary=" in note for note in greys[0].notes)


def test_a_grey_fit_names_what_it_missed(moved, spinning):
    for data, axis in ((moved[0].result.data, "time"), (spinning.data.using(["v2", "cp"]), "wavelength")):
        notes = [note for note in of.reconstruct(data, STAR, **QUICK).notes if "vary=" in note]
        assert len(notes) == 1 and notes[0].endswith(f"vary={axis!r}.")


@torch.no_grad()
def test_the_linear_model_has_the_true_slopes():
    model, stack, bars = everything("reference", precision="fp64", use_low_cp_approx=True)
    linear, before = StackLinear(model, stack, bars), residuals(model, stack)
    for number, tie in enumerate(stack.ties):
        block = next(block for block in linear.parts if block.tie == number)
        size = len(block.turn.T) if block.turn is not None else tie.values.shape[1]
        moves = [torch.zeros(1, *each.values.shape, dtype=torch.float64) for each in stack.ties]
        moves[number][:, block.row] = block.values(1e-4 * torch.eye(size, dtype=torch.float64)[:1])
        moved = stack.with_ties(
            [replace(x, values=x.values + m[0].numpy()) for x, m in zip(stack.ties, moves, strict=True)]
        )
        true, predicted = residuals(model, moved) - before, (linear.columns @ linear.parameters(moves)[0]).numpy()
        # A cell stands for its pixels, and the faintest have none.
        tolerance = 0.01 if block.turn is None else 0.25
        assert np.linalg.norm(true - predicted) < tolerance * np.linalg.norm(true), (tie.name, tie.acts_on)


@torch.no_grad()
def test_the_backends_descend_alike():
    costs = []
    for backend in ("cpu", "reference"):
        model, stack, bars = everything(backend)
        costs.append(descend(model, [stack], bars.loss(model.problem.data), 4)[0].costs)
    assert costs[0] == pytest.approx(costs[1], rel=1e-3) and costs[0][-1] < costs[0][0]


@torch.no_grad()
def test_planes_judged_in_parts_lose_no_point(monkeypatch):
    model, stack, bars = everything()
    monkeypatch.setattr(evidence, "_PART", 3)
    parts = evidence.parts_of(model, model.problem.settings.vary)
    assert len(parts) == 3 and sorted(np.concatenate([part.points for part in parts])) == list(range(len(bars.own)))
    bars = replace(bars, own=np.linspace(0.01, 0.1, len(bars.own)))
    assert np.array_equal(evidence.Evidence(parts, stack, bars, False).learned.bars.own, bars.own)
