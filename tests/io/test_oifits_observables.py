"""Dates, stations, bandwidths, and what amplitudes, phases and spectra stand for."""

import numpy as np
import pytest
from astropy.io import fits
from oifits_cases import array, every_observable, flux, save, station_names, t3, table, vis, vis2, wavelengths

from organic_fast import InputError, read_oifits

pytestmark = pytest.mark.filterwarnings("error")
SIX = np.linspace(1.5e-6, 1.75e-6, 6)


@pytest.fixture
def read(tmp_path):
    """Reads tables of six channels, beside an OI_WAVELENGTH table for their instrument."""

    def read(*hdus, **columns):
        insname = hdus[0].header["INSNAME"]
        return read_oifits(save(tmp_path / "data.fits", wavelengths(SIX, insname, **columns), *hdus))

    return read


def test_every_observable_has_its_dates_stations_and_bandwidths(tmp_path):
    data = read_oifits(every_observable(tmp_path / "data.fits"))
    counts = {"v2": 12, "cp": 10, "t3amp": 10, "visamp": 12, "visphi": 10, "flux": 12}
    assert {name: len(points) for name, points in data.held.items()} == counts
    assert list(data.used) == ["v2", "cp"]
    for points in data.held.values():
        assert (points.mjd[0], points.mjd[-1]) == (59000.1, 59003.2)
        assert (points.band == np.float32(5e-8)).all() and not points.instrument.any() and not points.file.any()
    assert [station_names(data, points)[-1] for points in (data.v2, data.cp, data.flux)] == [
        ["D0", "C1"],
        ["B2", "C1", "D0"],
        ["D0"],
    ]
    assert data.visphi.value[0] == np.radians(10) and not data.flux.uv.any()
    assert "12 kept, 0 dropped; correlated fluxes; not fitted" in str(data)


def test_a_station_is_known_by_its_name_whatever_its_number(tmp_path):
    save(tmp_path / "a.fits", array("A0", "B2"), vis2(1, STA_INDEX=[[1, 2]]))
    save(tmp_path / "b.fits", array("B2", "K0"), vis2(2, STA_INDEX=[[1, 2], [2, 7]]))
    data = read_oifits(tmp_path)
    assert [station.name for station in data.provenance.stations] == ["A0", "B2", "K0", "7"]
    assert data.v2.stations[::3, :2].tolist() == [[0, 1], [1, 2], [2, 3]]
    assert data.v2.file[::3].tolist() == [0, 1, 1]


@pytest.mark.parametrize(
    ("mjd", "time", "date", "expected"),
    [
        ([53011.25, 53011.5], [21600, 43200], "2004-01-07", [53011.25, 53011.5]),
        ([53011, 53011], [21600, 108000], "2004-01-07", [53011.25, 53012.25]),
        ([0, 0], [21600, 43200], "2004-01-07T01:00:00", [53011.25, 53011.5]),
        ([2453011.75, 2453012], [0, 0], "", [53011.25, 53011.5]),
        ([0, np.nan], [0, 0], "soon", [np.nan, np.nan]),
    ],
)
def test_dates(read, mjd, time, date, expected):
    data = read(vis2(2, 6, "X", MJD=mjd, TIME=time, cards={"DATE-OBS": date}))
    np.testing.assert_array_equal(data.v2.mjd[::6], expected)


@pytest.mark.parametrize(
    ("given", "band", "note"),
    [
        (4e-8, 4e-8, ""),
        (-5e-8, 5e-8, ""),
        (1e-7, 1e-7, ""),  # two pixels to a channel, as in GRAVITY's high resolution
        (1e-10, 1e-10, ""),
        (np.nan, 0, ""),
        (3e-7, 5e-8, "far wider"),
        (0.05, 5e-8, "far wider"),
        (1e-8, 1e-8, "under a third"),
    ],
)
def test_bandwidths(read, given, band, note):
    data = read(vis2(1, 6, "X"), EFF_BAND=np.full(6, given))
    np.testing.assert_allclose(data.v2.band, band, rtol=1e-5)  # the spacing of float32 wavelengths
    assert [note in text for text in data.notes] == [True] * bool(note)


def test_matisse_resolves_less_than_its_pixels(tmp_path):
    path = save(tmp_path / "a.fits", wavelengths([3.4e-6, 3.42e-6], "M", EFF_BAND=[2e-8, 2e-8]), vis2(1, 2, "M"))
    fits.setval(path, "INSTRUME", value="MATISSE")
    fits.setval(path, "HIERARCH ESO INS DIL NAME", value="LOW")
    assert read_oifits(path).v2.band[0] == pytest.approx(1e-7)


@pytest.mark.parametrize(
    ("insname", "cards", "orders"),
    [
        ("X", {}, (-1, -1)),
        ("MATISSE", {"AMPTYP": "absolute", "PHITYP": "absolute"}, (-1, -1)),
        ("X", {"AMPTYP": "differential", "PHITYP": "differential"}, (0, 1)),
        ("X", {"AMPTYP": "Differential", "AMPORDER": 1, "PHITYP": "differential", "PHIORDER": 0}, (1, 0)),
        ("GRAVITY_SC", {"AMPTYP": "absolute", "PHITYP": "differential", "PHIORDER": 1}, (-1, 1)),
        ("MATISSE", {"PHITYP": "differential"}, (-1, 2)),
        ("MIRCX", {}, (-1, 2)),
        ("AMBER(1.6/2.4)", {}, (0, 2)),
    ],
)
def test_orders(read, insname, cards, orders):
    data = read(vis(2, 6, insname, cards=cards))
    assert (*set(data.visamp.order), *set(data.visphi.order)) == orders
    assert list(data.used) == ["visamp", "visphi"]


def test_undeclared_phases_about_zero_are_differential(read):
    assert set(read(vis(1, 6, "X", VISPHI=[[-9.0, 2, 7, 8, 1, -9]])).visphi.order) == {1}


@pytest.mark.parametrize(
    ("insname", "changes", "reason"),
    [
        ("X", {"cards": {"PHITYP": "differential", "PHIORDER": 3}}, "order above 2"),
        ("GRAVITY_FT", {"cards": {"PHITYP": "differential", "PHIORDER": 1}}, "fringe tracker"),
        ("X", {"cards": {"PHITYP": "differential"}, "VISREFMAP": [np.eye(6, k=1, dtype=bool)]}, "moves with"),
        ("X", {"cards": {"PHITYP": "differential"}, "FLAG": [np.arange(6) > 1]}, "too few channels"),
    ],
)
def test_phases_that_cannot_be_fitted_are_left_out_with_the_reason(read, insname, changes, reason):
    data = read(vis(1, 6, insname, **changes))
    assert list(data.held) == ["visamp"] and reason in str(data)


@pytest.mark.parametrize("reference", [[0, 1, 2, 3, 4, 5], [0, 1, 5]])
@pytest.mark.parametrize("excludes_itself", [True, False])
def test_reference_maps_come_down_to_one_constant(read, reference, excludes_itself):
    phase, amplitude = np.array([3.0, -8, 20, 11, 0, 5]), np.array([0.3, 0.35, 0.6, 0.5, 0.4, 0.2])
    cells = np.isin(np.arange(6), reference) & ~(np.eye(6, dtype=bool) & excludes_itself)
    mean = cells / cells.sum(axis=1, keepdims=True)
    cards = {"AMPTYP": "differential", "PHITYP": "differential", "PHIORDER": 0}
    values = {"VISPHI": [phase - mean @ phase], "VISAMP": [amplitude / (mean @ amplitude)], "VISREFMAP": [cells]}
    data = read(vis(1, 6, "X", cards=cards, **values))
    np.testing.assert_allclose(np.degrees(data.visphi.value), phase - phase[reference].mean())
    np.testing.assert_allclose(data.visamp.value, amplitude / amplitude[reference].mean())
    assert np.degrees(data.visphi.error[0]) == pytest.approx(1 - excludes_itself / len(reference))


@pytest.mark.parametrize(
    ("unit", "calstat", "power", "order"),
    [("Jy", "C", -2, 0), ("mJy", "U", -2, 2), ("W m-2 um-1", "C", 0, 0), ("W/m2", "C", -1, 0), ("e", "U", 0, 2)],
)
def test_spectra_are_per_unit_wavelength(read, unit, calstat, power, order):
    spectrum = flux(1, 6, "X", FLUXDATA=np.ones((1, 6)), cards={"CALSTAT": calstat}, units={"FLUXDATA": unit})
    points = read(vis2(1, 6, "X"), spectrum).flux
    np.testing.assert_allclose(points.value, (points.wave * 1e6) ** power)
    np.testing.assert_allclose(points.error, 0.05 * points.value)
    assert set(points.order) == {order}


@pytest.mark.parametrize(("value", "error"), [(np.nan, np.nan), (0, 0), (0, 1), (1, 5e9), (0.1, 1e5), (0.1, -1)])
def test_placeholders_are_not_data(read, value, error):
    data = read(t3(1, 6, "X", T3AMP=np.full((1, 6), value), T3AMPERR=np.full((1, 6), error)))
    assert list(data.held) == ["cp"] and "amplitudes" not in str(data)


@pytest.mark.parametrize(("values", "amptyp"), [((-3, 0.3, 0.8, 5), "correlated flux"), ((9, 20, 30, 4), "absolute")])
def test_squared_correlated_fluxes_are_not_imaged_as_v2(read, values, amptyp):
    squared = vis2(4, 6, "X", VIS2DATA=np.tile(values, (6, 1)).T)
    data = read(squared, t3(2, 6, "X"), vis(4, 6, "X", cards={"AMPTYP": amptyp}))
    assert (list(data.used), data.provenance.dropped_v2) == (["cp", "visamp"], {"not normalised": 24})
    assert "cannot be squared visibilities" in data.notes[0]


def test_true_v2_beside_correlated_fluxes_are_kept(read):
    assert read(vis2(4, 6, "X"), vis(4, 6, "X", cards={"AMPTYP": "correlated flux"})).n_v2 == 24


def test_what_is_ignored_is_said(read):
    extras = [table(name, {"A": [1]}) for name in ("OI_CORR", "OI_Q4")]
    notes = " ".join(read(vis2(1, 6, "GRAVITY_SC_P1"), *extras).notes)
    assert all(word in notes for word in ("OI_CORR", "OI_Q4", "Polarisation"))


def test_a_faulty_table_of_amplitudes_does_not_cost_the_v2(read):
    data = read(vis2(1, 6, "X"), vis(1, 5, "X"))
    assert list(data.held) == ["v2"] and "VISAMP has shape" in data.notes[0]


def test_spectra_alone_cannot_be_imaged(read):
    with pytest.raises(InputError, match="only spectra"):
        read(flux(1, 6, "X"))
