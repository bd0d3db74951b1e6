import pytest
from cases import BINARY, random_data, random_prior

import organic_fast as org


@pytest.fixture(scope="session")
def observed(tmp_path_factory):
    """A folder with one small OIFITS file."""
    folder = tmp_path_factory.mktemp("data")
    org.write_oifits(random_data(), folder / "night.fits")
    return folder


@pytest.fixture
def gan():
    return org.GAN.pretrained(random_prior(16, (16, 16), (16,)))


@pytest.fixture
def reconstruct(gan, observed, tmp_path):
    def run(sparco=BINARY, using=gan, **options):
        usual = {"data_dir": observed, "epochs": 2, "nrestart": 2, "name": tmp_path / "run", "progress": False}
        return using.image_reconstruction("*.fits", sparco, **usual | options)

    return run


@pytest.fixture
def no_plots(monkeypatch):
    """A run's pictures are nearly all of its time, at these sizes."""
    monkeypatch.setattr("organic_fast.plots.run_figures", lambda *_, **__: ())
