import json

import make_cases
import numpy as np
import pytest
from astropy.io import fits
from scipy.special import j1
from skies.sets import SETS

import organic_fast as of
from organic_fast.physics.units import MAS


def written(name, case, folder):
    (plan,) = (plan for plan in SETS[name](0) if plan.name == case)
    plan.write(folder)
    data, stars, truth = plan.files(folder)
    return of.read_oifits(data), json.loads(stars.read_text()), *fits.getdata(truth, header=True)


@pytest.mark.parametrize("case", ["pinwheel_1", "spiral_2", "eclipse_2", "cluster_2"])
def test_a_truth_fits_its_data_by_a_plain_fourier_sum(case, tmp_path):
    data, stars, truth, header = written("dev", case, tmp_path)
    east, north = ((np.arange(1, 257) - header[f"CRPIX{n}"]) * header[f"CDELT{n}"] * MAS for n in (1, 2))

    def visibility(uv, wave):
        along, up = (np.exp(-2j * np.pi * np.outer(k, axis)) for k, axis in zip(uv.T, (east, north), strict=True))
        x, colour = np.pi * stars.get("udstar", 1) * MAS * np.hypot(*uv.T), wave / 1.65e-6
        direct, around = stars["fstar"] * colour**-4, (1 - stars["fstar"]) * colour ** stars.get("denv", 0)
        return (direct * 2 * j1(x) / x + around * (up @ truth * along).sum(axis=1)) / (direct + around)

    v2, cp = data.v2, data.cp
    triple = np.prod([visibility(uv, cp.wave) for uv in (cp.uv[:, 0], cp.uv[:, 1], -cp.uv.sum(axis=1))], axis=0)
    power, phase = abs(visibility(v2.uv, v2.wave)) ** 2, np.angle(triple * np.exp(-1j * cp.value))
    for residual in ((power - v2.value) / v2.error, phase / cp.error):
        assert np.mean(residual**2) == pytest.approx(1, abs=4 * np.sqrt(2 / len(residual)))
    assert (header["BLUR"], header["FLOATS"]) == (pytest.approx(data.resolution, rel=1e-3), stars["fstar"] == 0)
    assert max(v2.band.max(), cp.band.max()) < 1e-12
    if not stars["fstar"]:
        assert np.corrcoef(np.log(cp.error), np.log(abs(triple)))[0, 1] < -0.5  # phases are poor near the nulls


def test_a_dirty_copy_differs_row_by_row(tmp_path):
    clean, dirty = (written(name, "disc_2", tmp_path / name)[0] for name in ("dev", "dev_dirty"))
    assert np.array_equal(clean.column("error"), dirty.column("error"))
    gain = (dirty.v2.value / clean.v2.value).reshape(-1, 15)
    offset = np.degrees(np.angle(np.exp(1j * (dirty.cp.value - clean.cp.value)))).reshape(-1, 15)
    for change, wild, scatter in ((gain - 1, 0.3, 0.05), (offset, 20, 1)):
        assert np.ptp(change, axis=1).max() < 1e-6
        tame = abs(change[:, 0]) < wild
        assert (~tame).sum() == round(len(change) / 50) and change[tame].std() == pytest.approx(scatter, rel=0.2)


def test_the_sets_have_their_sizes_and_share_no_family():
    plans = {name: make(0) for name, make in SETS.items()}
    counts = {
        name: (len({p.name for p in each}), sum(p.star for p in each), sum(p.dirty for p in each))
        for name, each in plans.items()
    }
    assert counts == {
        "dev": (30, 14, 0),
        "dev_dirty": (10, 7, 10),
        "sealed": (32, 16, 0),
        "sealed_errors": (20, 20, 10),
    }
    seen, unseen = (
        {p.family for name in names for p in plans[name]} for names in (["dev"], ["sealed", "sealed_errors"])
    )
    assert not {family.draw for family in seen} & {family.draw for family in unseen}
    for family in seen | unseen:
        image = family.image(np.random.default_rng(1))
        assert image.min() >= 0 and image[8:-8, 8:-8].sum() > 0.99


def test_the_command_is_seeded_and_overwrites_nothing(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(SETS, "dev", lambda seed, whole=SETS["dev"]: whole(seed)[2:3])
    for name, seed in (("a", "0"), ("b", "0"), ("c", "7")):
        assert make_cases.main(["dev", str(tmp_path / name), "--seed", seed]) == 0
    a, b, c = (of.read_oifits(tmp_path / name / "disc_1.oifits.gz").v2.value for name in "abc")
    assert np.array_equal(a, b) and not np.array_equal(a, c)
    assert make_cases.main(["dev", str(tmp_path / "a")]) == 1
    assert "disc_1.oifits.gz" in capsys.readouterr().err
