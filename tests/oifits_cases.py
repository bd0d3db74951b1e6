"""Small OIFITS files built without the package's writer, and chi2 on observations."""

import numpy as np
from astropy.io import fits
from astropy.table import Table

from organic_fast.engine import scoring
from organic_fast.physics.geometry import Geometry
from organic_fast.physics.scene import Scene

WAVES = (1.5e-6, 1.6e-6, 1.7e-6)


def table(name, columns, **cards):
    """Columns given as None are left out."""
    hdu = fits.table_to_hdu(Table({key: value for key, value in columns.items() if value is not None}))
    hdu.header.update(EXTNAME=name, **cards)
    return hdu


def targets(*rows):
    """Each row is (name, ra, dec); ids count from 1."""
    names, ra, dec = zip(*rows, strict=True)
    return table("OI_TARGET", {"TARGET_ID": np.arange(len(rows)) + 1, "TARGET": names, "RAEP0": ra, "DECEP0": dec})


def wavelengths(waves=WAVES, insname="INS", **columns):
    return table("OI_WAVELENGTH", {"EFF_WAVE": np.array(waves, np.float32), **columns}, INSNAME=insname)


def array(*names, arrname="VLTI"):
    """Station numbers count from 1."""
    columns = {"STA_NAME": names, "STA_INDEX": np.arange(len(names)) + 1, "STAXYZ": np.eye(len(names), 3)}
    return table("OI_ARRAY", columns, ARRNAME=arrname)


def _data(name, value, coordinates, rows, channels, insname, changes):
    """`cards` among the changes go in the header, and `units` to the columns."""
    cards, units = changes.pop("cards", {}), changes.pop("units", {})
    random = np.random.default_rng(rows)
    columns = {
        "TARGET_ID": np.ones(rows, np.int16),
        value[0]: random.uniform(0.1, 0.9, (rows, channels)),
        value[1]: np.full((rows, channels), 0.05),
        **{key: random.uniform(-50, 50, rows) for key in coordinates},
        "FLAG": np.zeros((rows, channels), bool),
    }
    hdu = table(name, columns | changes, INSNAME=insname, **cards)
    for column, unit in units.items():
        hdu.columns[column].unit = unit
    return hdu


def vis2(rows=4, channels=3, insname="INS", **changes):
    return _data("OI_VIS2", ("VIS2DATA", "VIS2ERR"), ("UCOORD", "VCOORD"), rows, channels, insname, changes)


def t3(rows=2, channels=3, insname="INS", **changes):
    coordinates = ("U1COORD", "V1COORD", "U2COORD", "V2COORD")
    return _data("OI_T3", ("T3PHI", "T3PHIERR"), coordinates, rows, channels, insname, changes)


def vis(rows=4, channels=3, insname="INS", **changes):
    phases = {"VISPHI": np.full((rows, channels), 30.0), "VISPHIERR": np.ones((rows, channels))}
    return _data("OI_VIS", ("VISAMP", "VISAMPERR"), ("UCOORD", "VCOORD"), rows, channels, insname, phases | changes)


def flux(rows=1, channels=3, insname="INS", **changes):
    return _data("OI_FLUX", ("FLUXDATA", "FLUXERR"), (), rows, channels, insname, changes)


def save(path, *hdus, stars=(("Star", 10.0, -20.0),), waves=WAVES):
    """With no tables given, the file holds 12 V2 and 6 closure phases."""
    path.parent.mkdir(parents=True, exist_ok=True)
    fits.HDUList([fits.PrimaryHDU(), targets(*stars), wavelengths(waves), *(hdus or (vis2(), t3()))]).writeto(path)
    return path


def chi2_terms(data, image, ps, star=None, squared=False):
    """The terms of the V2 and of the closure phases, for an image in FITS orientation."""
    model = scoring.plain_likelihood(Geometry(data, len(image), ps, use_low_cp_approx=squared))
    mix = model.geometry.mix(Scene.of(star))
    terms = scoring.chi2_terms(model, scoring.observables(model, np.array(image, dtype=np.float64), mix))
    return terms[: data.n_v2], terms[data.n_v2 :]


def assert_same_points(read, data, wave_rtol=0.0):
    """Values pass through degrees and uv through metres, which each cost a rounding."""
    assert read.held.keys() == data.held.keys()
    for ours, theirs in zip(read.held.values(), data.held.values(), strict=True):
        np.testing.assert_allclose(ours.value, theirs.value, rtol=1e-15)
        np.testing.assert_allclose(ours.error, theirs.error, rtol=1e-15)
        np.testing.assert_allclose(ours.wave, theirs.wave, rtol=wave_rtol)
        np.testing.assert_allclose(ours.band, theirs.band, rtol=wave_rtol)
        np.testing.assert_allclose(ours.uv, theirs.uv, rtol=1e-15 + wave_rtol)
        for column in ("mjd", "order", "correlated", "common"):
            np.testing.assert_array_equal(getattr(ours, column), getattr(theirs, column))


def station_names(data, points):
    return [[data.provenance.station(number).name for number in row if number >= 0] for row in points.stations]


def every_observable(path):
    """A file with two rows of each table, on two nights, in six channels."""
    waves, cards = np.linspace(1.5e-6, 1.75e-6, 6), {"ARRNAME": "VLTI"}
    rows = {"rows": 2, "channels": 6, "MJD": [59000.1, 59003.2]}
    pairs, amplitudes = [[1, 2], [4, 3]], np.array([[0.2, np.nan, 0.3, 0.4, 0.5, 0.6]] * 2)
    phases = np.array([[10, 20, np.nan, 30, 40, 50], [np.nan, -20, -10, 0, 10, 20]])
    hdus = [
        array("A0", "B2", "C1", "D0"),
        wavelengths(waves, "SIX", EFF_BAND=np.full(6, 5e-8, np.float32)),
        vis2(**rows, insname="SIX", STA_INDEX=pairs, cards=cards, UCOORD=[30.0, 60.0], VCOORD=[40.0, 80.0]),
        t3(**rows, insname="SIX", STA_INDEX=[[1, 2, 3], [2, 3, 4]], T3PHI=phases, T3AMP=amplitudes,
           T3AMPERR=amplitudes / 10, cards=cards),
        vis(**rows, insname="SIX", STA_INDEX=pairs, VISPHI=phases,
            cards={**cards, "AMPTYP": "correlated flux", "PHITYP": "differential", "PHIORDER": 1}),
        flux(**rows, insname="SIX", STA_INDEX=[1, 4], cards={**cards, "CALSTAT": "U"}),
    ]  # fmt: skip
    return save(path, *hdus)
