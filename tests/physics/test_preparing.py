"""Selecting, binning, error bars, nights and notes."""

from dataclasses import replace

import numpy as np
import pytest
from cases import random_data
from oifits_cases import every_observable, station_names

from organic_fast import InputError, Measurements, Observations, read_oifits
from organic_fast.analysis.tracks import tracks
from organic_fast.physics.observables import OBSERVABLES

pytestmark = pytest.mark.filterwarnings("error")
FINE = tracks(stations=["small", "large"], hour_angles=np.linspace(-3, 3, 9), channels=np.linspace(2e-6, 2.4e-6, 200))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return read_oifits(every_observable(tmp_path_factory.mktemp("whole") / "data.fits"))


@pytest.mark.parametrize(
    ("options", "n_v2", "n_cp", "n_flux"),
    [
        ({}, 12, 10, 12),
        ({"mjd": (59000, 59001)}, 6, 5, 6),
        ({"mjd": ("2020-06-01", "2020-06-03")}, 6, 5, 6),
        ({"mjd": [(None, 59000.1), (59003.2, None)]}, 12, 10, 12),
        ({"wavelength": [(1.5e-6, 1.55e-6), (1.7e-6, None)]}, 8, 7, 8),
        ({"wavelength": (1.5e-6, 1.6e-6)}, 6, 4, 0),  # a parabola fits any three channels of a spectrum
        ({"baseline": (100, 100)}, 6, 0, 12),
        ({"stations": "a0-b2-c1"}, 6, 5, 6),
        ({"stations": ["C1", "D0"]}, 6, 0, 6),
        ({"without_stations": "A0", "insname": "si"}, 6, 5, 6),
    ],
)
def test_select(data, options, n_v2, n_cp, n_flux):
    chosen = data.select(**options)
    assert (chosen.n_v2, chosen.n_cp, len(chosen.flux)) == (n_v2, n_cp, n_flux)
    for name, points in data.held.items():
        before, after = (sum(d.provenance.dropped.get(name, {}).values()) for d in (data, chosen))
        assert len(points) + before == len(getattr(chosen, name)) + after


def test_a_triangle_needs_all_three_baselines_in_range():
    chosen = FINE.select(baseline=(20, 110))
    lengths = FINE.cp.lengths(OBSERVABLES["cp"])
    np.testing.assert_array_equal(chosen.cp.uv, FINE.cp.uv[(lengths.min(axis=0) > 20) & (lengths.max(axis=0) < 110)])
    assert 0 < chosen.n_cp < np.count_nonzero((lengths[:2].min(axis=0) > 20) & (lengths[:2].max(axis=0) < 110))


def test_a_selection_names_only_what_it_holds(data):
    chosen = data.using(["v2", "cp"]).select(stations="C1-D0")
    assert [station.name for station in chosen.provenance.stations] == ["C1", "D0"]
    assert (station_names(chosen, chosen.v2)[0], chosen.use) == (["D0", "C1"], ("v2",))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mjd": (58000, 58001)}, "No points are left.*22 outside the dates.*MJD 59000.100 to 59003.200"),
        ({"mjd": (2459000.5, None)}, "Julian date"),
        ({"mjd": ("May", None)}, "no date"),
        ({"mjd": 59000}, r"\(min, max\)"),
        ({"baseline": [(1, 2), (3,)]}, r"\(min, max\)"),
        ({"baseline": (50, 10)}, "is above"),
        ({"wavelength": (1.5, 1.8)}, "1.5 micron is 1.5e-6"),
        ({"stations": "A0-K0"}, "named 'K0'.*A0, B2, C1, D0"),
        ({"insname": "AMBER"}, "hold 'SIX'"),
    ],
)
def test_bad_selections(data, options, message):
    with pytest.raises(InputError, match=message):
        data.select(**options)


def test_data_from_arrays():
    plain = random_data()
    for options in ({"mjd": (0, 1)}, {"stations": "A0"}, {"insname": "X"}):
        with pytest.raises(InputError, match="do not say which"):
            plain.select(**options)
    assert set(plain.select(wavelength=(1.6e-6, 1.7e-6)).column("wave")) == {1.65e-6}
    assert not plain.nights.any() and plain.notes == ()
    # Its blocks hold unrelated baselines, which are never averaged.
    np.testing.assert_array_equal(np.sort(plain.bin(1).column("value")), np.sort(plain.column("value")))


def noisy(truth, spread=1.0, common=0.0, flagged=0.0):
    """FINE with values `truth(wave)`, and noise of `spread` sigma in each point and `common` sigma in each block."""
    random, changes = np.random.default_rng(0), {}
    for name, points in FINE.held.items():
        error = points.error * (1 if common else random.uniform(0.5, 2, len(points)))
        noise = spread * random.normal(size=len(points)) + common * random.normal(size=len(points))[points.block]
        value = truth(points.wave) + error * noise
        value = np.angle(np.exp(1j * value)) if name == "cp" else value
        changes[name] = replace(points, value=value, error=error)[random.random(len(points)) >= flagged]
    return replace(FINE, **changes)


def sloping(wave):
    """A line in wavenumber that passes pi at 2.2 micron, and moves by many error bars within a bin."""
    return np.pi + 20 * (2.2e-6 / wave - 1)


def deviations(binned):
    residual = binned.column("value") - sloping(binned.column("wave"))
    return np.angle(np.exp(1j * residual)) / binned.column("error")


@pytest.mark.parametrize("errors", ["scatter", "independent"])
@pytest.mark.parametrize("flagged", [0, 0.4])
def test_binned_values_are_unbiased_and_their_errors_true(errors, flagged):
    data = noisy(sloping, flagged=flagged)
    binned = data.bin(50, errors=errors)
    sigmas = deviations(binned)
    assert len(sigmas) > 1600  # so the mean is known to 0.025, and the spread to 0.018
    assert abs(sigmas.mean()) < 0.08 and sigmas.std() == pytest.approx(1, abs=0.06)
    assert np.sum(binned.v2.error**-2) == pytest.approx(np.sum(data.v2.error**-2), rel=0.15)


@pytest.mark.parametrize(("spread", "common"), [(0.3, 0.954), (3, 0)])
def test_binned_errors_follow_the_scatter(spread, common):
    data = noisy(sloping, spread, common)
    assert deviations(data.bin(50, errors="independent")).std() > 2.8
    # The last bin of each block has three channels, too few to show its scatter.
    binned = data.bin(50)
    assert deviations(binned)[binned.column("wave") < 2.39e-6].std() == pytest.approx(1, abs=0.15)


def test_bins_keep_their_blocks_and_baselines_and_share_their_samples():
    binned = noisy(sloping).bin(50)
    for name, points in binned.held.items():
        first = FINE.held[name][::200]
        assert np.bincount(points.block).tolist() == [10] * len(first)
        np.testing.assert_allclose(points.baselines, first.baselines[points.block], rtol=1e-14)
        np.testing.assert_array_equal(points.mjd, first.mjd[points.block])
    whole = binned.v2.wave < 2.39e-6  # the last bin has three channels
    np.testing.assert_allclose((binned.v2.wave / binned.v2.band)[whole], 50, rtol=0.15)
    assert len(FINE.bin(50).sampling) == binned.n_v2
    assert len(binned.sampling) < 1.2 * binned.n_v2  # against 3 with none shared
    assert "binned to a resolution of 50" in str(binned)


def test_channels_wider_than_a_bin_are_left_alone(data):
    for name, points in data.bin(1000).held.items():
        for column in ("value", "error", "uv", "wave", "band"):
            np.testing.assert_array_equal(getattr(points, column), getattr(data.held[name], column))
    for resolution in (0, 1e-7, "fine"):
        with pytest.raises(InputError, match="resolution"):
            data.bin(resolution)


def test_with_errors(data):
    changed = data.with_errors(scale={"v2": 2}, relative={"v2": 0.2}, floor={"cp": 1.5, "t3amp": 0.035})
    np.testing.assert_allclose(changed.v2.error, np.maximum(0.1, 0.2 * data.v2.value))
    np.testing.assert_allclose(changed.cp.error, np.radians(1.5))
    np.testing.assert_allclose(changed.t3amp.error[:5], [0.035, 0.035, 0.04, 0.05, 0.06])
    assert changed.visamp is data.visamp and "errors of V2 times 2 and at least 20%" in str(changed)
    np.testing.assert_allclose(data.with_errors(scale=3).flux.error, 3 * data.flux.error)
    for options, message in [
        ({"floor": 0.1}, "for each observable"),
        ({"floor": {"vis2": 0.1}}, "one of 'v2'"),
        ({"floor": {"v2": -1}}, "at least 0"),
        ({"scale": 0}, "above zero"),
        ({"relative": {"cp": 0.1}}, "is a phase"),
        ({"relative": {"v2": 5}}, "5% is 0.05"),
    ]:
        with pytest.raises(InputError, match=message):
            data.with_errors(**options)


def test_amplitudes_stand_in_for_missing_v2(data):
    none = Observations(cp=data.cp)
    assert list(replace(data, v2=none.v2).used) == ["cp", "visamp"]
    assert list(replace(data, v2=none.v2, visamp=none.visamp).used) == ["cp", "t3amp"]


def points(value=0.5, error=0.01, **columns):
    return Observations(Measurements.of(np.broadcast_to(value, 6), error, np.full((6, 2), 1e7), 1.6e-6, **columns))


def test_nights():
    mjd = [59001.99, 59002.3, 59000.1, np.nan, np.nan, 59002.98]  # a night may run past midnight
    assert points(mjd=mjd, file=[0, 0, 0, 3, 1, 0]).nights.tolist() == [1, 1, 0, 4, 3, 2]


def test_trouble_is_noted():
    assert points(mjd=np.linspace(59000, 59300, 6), value=[-0.02, 0, 0.5, 0.5, 1, 1.04]).notes == ()
    assert "span 7.0 years, from 2010-12-07" in points(mjd=np.linspace(55537, 58100, 6)).notes[0]
    assert "1 of the 6 V2 are over 5 sigma outside 0 to 1" in points(value=[0, 0, 0, 0, 0, 1.3]).notes[0]
    fine = replace(FINE, cp=replace(FINE.cp, error=np.full(FINE.n_cp, np.radians(2e-4))))
    assert "down to 0.0002 degrees" in fine.notes[0]
    assert fine.with_errors(floor={"cp": 0.5}).notes == ()
