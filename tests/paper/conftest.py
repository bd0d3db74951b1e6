import numpy as np
import pytest
from paper_cases import COMPANION, RING, STAR

import organic_fast as of


@pytest.fixture(scope="session")
def errors():
    """A small bootstrap by the default recipe, of a star with a ring and a companion."""
    flat = np.ones((8, 8))  # it has a millionth of the flux
    coverage = {"hour_angles": [-3, -1, 1, 3], "channels": [1.55e-6, 1.75e-6], "v2_error": 0.005, "cp_error": 0.5}
    data = of.simulate(flat, 1.0, STAR, components=[RING, COMPANION], name="<b>β</b> & $x$", **coverage)
    return of.bootstrap(data, of.SPARCO(fstar=0.45, denv=-4), fit="fstar", prior="none", nboot=16, progress=False)


@pytest.fixture(scope="session")
def folder(errors, tmp_path_factory):
    """With the result's files and the bootstrap's, and no pictures."""
    folder = tmp_path_factory.mktemp("paper")
    errors.result.save(folder, plots=False), errors.save(folder, plots=False)
    return folder
