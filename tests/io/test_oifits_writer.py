from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from cases import random_data
from hypothesis import assume, given
from hypothesis import strategies as st
from oifits_cases import assert_same_points, every_observable, save, station_names, t3, vis2, wavelengths

from organic_fast import InputError, Measurements, Observations, read_oifits, write_oifits
from organic_fast.physics.provenance import Provenance

pytestmark = pytest.mark.filterwarnings("error")
FLOAT32 = 2.0**-23  # EFF_WAVE is single precision


def round_trip(data, path):
    write_oifits(data, path, overwrite=True)
    return read_oifits(path)


@given(
    grids=st.lists(st.lists(st.integers(15, 21), min_size=1, max_size=5), min_size=1, max_size=3),
    flagged=st.sampled_from([0, 0.3, 0.7]),
    seed=st.integers(0, 1000),
)
def test_any_channels_and_flags_read_back_in_order(tmp_path_factory, grids, flagged, seed):
    random, hdus, folder = np.random.default_rng(seed), [], tmp_path_factory.mktemp("trip")
    for number, grid in enumerate(grids):
        hdus.append(wavelengths(np.array(grid) * 1e-7, f"I{number}"))
        for build, rows in ((vis2, random.integers(1, 7)), (t3, random.integers(0, 4))):
            hdus.append(build(rows, len(grid), f"I{number}", FLAG=random.random((rows, len(grid))) < flagged))
    assume(not hdus[1].data["FLAG"].all())
    data = read_oifits(save(folder / "in.fits", *hdus))
    read = round_trip(data, folder / "out.fits")
    assert_same_points(read, data)
    np.testing.assert_array_equal(read.blocks, data.blocks)
    assert (read.provenance.target, read.provenance.ra, read.provenance.dec) == ("Star", 10, -20)


@pytest.mark.parametrize("name", ["", "β Pic", "a$b/c", "it's / 100%41", " padded ", "é" * 90 + "&", "two\nlines"])
def test_names_survive(tmp_path, name):
    data = replace(random_data(1, 0), provenance=Provenance(name, instruments=(name + "I",)))
    origin = round_trip(data, tmp_path / "dossier é" / "out.fits").provenance
    assert (origin.target, origin.instruments, origin.ra) == (name, (name + "I",), None)


def test_every_observable_reads_back_with_its_stations_and_dates(tmp_path):
    data = read_oifits(every_observable(tmp_path / "in.fits"))
    read = round_trip(data, tmp_path / "out.fits")
    assert len(data.held) == 6
    assert_same_points(read, data)
    for name, points in data.held.items():
        assert station_names(read, read.held[name]) == station_names(data, points)
        np.testing.assert_array_equal(read.held[name].block, points.block)
    assert read.provenance.instruments == ("SIX",)
    assert read.provenance.stations[1].position == (0, 1, 0)
    with fits.open(tmp_path / "out.fits") as hdus:
        assert [hdu.name for hdu in hdus[4:]] == ["OI_VIS2", "OI_T3", "OI_VIS", "OI_FLUX"]
        assert hdus["OI_T3"].header["DATE-OBS"] == "2020-05-31"


def test_points_of_several_natures_get_tables_of_their_own(tmp_path):
    wave = np.tile(np.float32([1.5e-6, 1.6e-6, 1.7e-6, 1.8e-6]).astype(float), 3)
    block = np.arange(12) // 4
    uv = (block[:, None] + [10, 20]) / wave[:, None]
    points = Measurements.of(np.linspace(0.1, 0.9, 12), 0.1, uv, wave, block, order=block - 1)
    spectra = replace(points, uv=0 * uv, order=block.astype(np.int16))
    dated = replace(points, mjd=np.where(block == 1, np.nan, 59000.0), order=points.order[::-1])
    data = Observations(visamp=replace(points, correlated=block == 0), visphi=dated, flux=spectra)
    read = round_trip(data, tmp_path / "out.fits")
    by_value = {name: points[np.argsort(points.value)] for name, points in read.held.items()}
    assert_same_points(replace(read, **by_value), data)


def test_what_is_unknown_stays_unknown(tmp_path):
    read = round_trip(random_data(), tmp_path / "out.fits")
    assert np.isnan(read.column("mjd")).all() and (read.column("stations") == -1).all()
    assert not read.column("band").any()


def test_closure_phases_alone_and_gzip(tmp_path):
    data, path = Observations(cp=random_data().cp[:1]), tmp_path / "out.fits.gz"
    assert_same_points(round_trip(data, path), data, FLOAT32)
    assert path.read_bytes()[:2] == b"\x1f\x8b"


def test_a_block_of_several_baselines_is_split(tmp_path):
    data = random_data(7, 5)
    read = round_trip(data, tmp_path / "out.fits")
    assert_same_points(read, data, FLOAT32)
    assert read.blocks.tolist() == list(range(12))


def test_scattered_blocks_are_brought_together(tmp_path):
    wave = np.repeat([1e-6, 2e-6], 2)
    uv = np.array([[1, 2], [3, 4], [1, 2], [3, 4]]) / wave[:, None]
    read = round_trip(Observations(Measurements.of([1, 2, 3, 4], 1, uv, wave, [9, 5, 9, 5])), tmp_path / "out.fits")
    assert (read.v2.value.tolist(), read.v2.block.tolist()) == ([1, 3, 2, 4], [0, 0, 1, 1])


def test_interleaved_wavelengths_need_few_tables(tmp_path):
    data, path = random_data(3000, 0), tmp_path / "out.fits"
    np.testing.assert_array_equal(np.sort(round_trip(data, path).v2.value), np.sort(data.v2.value))
    with fits.open(path) as hdus:
        assert [hdu.name for hdu in hdus].count("OI_VIS2") == 3


def test_no_two_rows_share_stations_and_a_date(tmp_path):
    write_oifits(read_oifits(save(tmp_path / "in.fits")), tmp_path / "out.fits")
    with fits.open(tmp_path / "out.fits") as hdus:
        dates = np.concatenate([hdu.data["MJD"] for hdu in hdus if hdu.name in ("OI_VIS2", "OI_T3")])
    assert np.diff(np.sort(dates)).min() > 600 / 86400  # longer than an exposure


def test_the_file_has_what_oifits_2_requires(tmp_path):
    write_oifits(read_oifits(save(tmp_path / "in.fits")), tmp_path / "out.fits")
    common = "TARGET_ID TIME MJD INT_TIME STA_INDEX FLAG "
    required = {
        "OI_TARGET": "TARGET_ID TARGET RAEP0 DECEP0 EQUINOX RA_ERR DEC_ERR SYSVEL VELTYP VELDEF PMRA PMDEC PMRA_ERR "
        "PMDEC_ERR PARALLAX PARA_ERR SPECTYP",
        "OI_ARRAY": "TEL_NAME STA_NAME STA_INDEX DIAMETER STAXYZ FOV FOVTYPE",
        "OI_WAVELENGTH": "EFF_WAVE EFF_BAND NS_EFF_BAND",
        "OI_VIS2": common + "VIS2DATA VIS2ERR UCOORD VCOORD",
        "OI_T3": common + "T3AMP T3AMPERR T3PHI T3PHIERR U1COORD V1COORD U2COORD V2COORD",
    }
    with fits.open(tmp_path / "out.fits") as hdus:
        hdus.verify("exception")
        assert hdus[0].header["CONTENT"] == "OIFITS2"
        assert {"ORIGIN", "DATE", "DATE-OBS", "TELESCOP", "INSTRUME", "OBSERVER", "INSMODE", "OBJECT"} <= {
            *hdus[0].header
        }
        assert {hdu.name: set(hdu.columns.names) for hdu in hdus[1:]} == {
            k: set(v.split()) for k, v in required.items()
        }
        assert {hdu.header["OI_REVN"] for hdu in hdus[1:]} == {2}
        assert hdus["OI_T3"].header["ARRNAME"] == hdus["OI_ARRAY"].header["ARRNAME"]
        # JMMC's validator also asks for these.
        assert [hdus["OI_TARGET"].columns[name].format for name in ("TARGET", "SPECTYP")] == ["16A", "16A"]
        assert np.linalg.norm([hdus["OI_ARRAY"].header[f"ARRAY{axis}"] for axis in "XYZ"]) > 6.3e6


def test_nothing_is_overwritten_or_left_half_written(tmp_path):
    data, path = random_data(1, 1), tmp_path / "out.fits"
    path.write_text("mine")
    with pytest.raises(InputError, match="already exists"):
        write_oifits(data, path)
    many = Measurements.of(np.ones(10_001), 1, np.ones((10_001, 2)), np.linspace(1e-6, 2e-6, 10_001))
    with pytest.raises(InputError, match="limit of 10,000"):
        write_oifits(Observations(many), path, overwrite=True)
    with pytest.raises(InputError, match="in metres"):
        write_oifits(Observations(Measurements.of([1], 1, [[1, 1]], 1.65)), path, overwrite=True)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
