import numpy as np
import pytest
from oifits_cases import station_names

from organic_fast.analysis.tracks import tracks


@pytest.mark.parametrize("array", ["vlti", "chara"])
def test_dates_and_stations_give_the_baselines(array):
    """As another program would work them out from the file: geocentric positions, turned by sidereal time."""
    data = tracks(array)
    positions = np.array([station.position for station in data.provenance.stations])
    x, y, z = (positions[data.v2.stations[:, 1]] - positions[data.v2.stations[:, 0]]).T
    angle, dec = (
        2 * np.pi * (18.697374558 + 24.06570982441908 * (data.v2.mjd - 51544.5)) / 24,
        np.radians(data.provenance.dec),
    )
    u = x * np.sin(angle) + y * np.cos(angle)
    v = z * np.cos(dec) - np.sin(dec) * (x * np.cos(angle) - y * np.sin(angle))
    np.testing.assert_allclose(data.v2.baselines, np.column_stack([u, v]), atol=1e-4)


def test_nights_stations_and_bandwidths():
    data = tracks()
    assert np.bincount(data.nights).tolist() == [420] * 3
    assert (station_names(data, data.cp)[-1], data.notes) == (["G1", "J2", "J3"], ())
    np.testing.assert_allclose(data.v2.band, 4.8e-8, rtol=1e-5)
    assert not tracks(channels=[1.6e-6, 2.2e-6]).v2.band.any()  # two filters, not two channels
