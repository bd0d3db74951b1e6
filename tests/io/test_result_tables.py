from dataclasses import asdict
from pathlib import Path

import numpy as np
from astropy.io import fits
from oifits_cases import every_observable

from organic_fast import read_oifits, write_oifits
from organic_fast.io.results.tables import observation_hdus, read_observations


def test_whole_observations_read_back_exactly(tmp_path):
    data = read_oifits(every_observable(tmp_path / "in.fits")).with_errors(scale=2).using(["visphi", "cp"])
    fits.HDUList([fits.PrimaryHDU(), *observation_hdus(data)]).writeto(tmp_path / "cube.fits")
    with fits.open(tmp_path / "cube.fits") as hdus:
        read = read_observations(hdus)
    assert read.use == ("visphi", "cp") and read.provenance.dropped_others and read.provenance.steps
    np.testing.assert_equal(asdict(read), asdict(data))


def test_format_1_has_unknown_dates_and_stations(tmp_path):
    with fits.open(Path(__file__).parent / "format1" / "cube.fits") as hdus:
        old = read_observations(hdus)
    assert (old.n_v2, old.n_cp, old.provenance.dropped_v2, old.use) == (37, 23, {"flagged": 3}, None)
    assert np.isnan(old.column("mjd")).all() and not old.nights.any()
    assert old.select(baseline=(0, 100)).bin(10).provenance.files == old.provenance.files
    write_oifits(old, tmp_path / "old.fits")
    assert read_oifits(tmp_path / "old.fits").provenance.instruments[0].startswith("PIONIER")
