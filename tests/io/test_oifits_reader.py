import gzip
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from astropy.io import fits
from oifits_cases import WAVES, assert_same_points, save, t3, table, targets, vis2, wavelengths

from organic_fast import InputError, read_oifits, write_oifits
from organic_fast.io.oifits import gather, open_oifits, read_tables, reader, select

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.fits"


def counts(data):
    return data.n_v2, data.n_cp


def test_points_units_and_blocks(path):
    pair = vis2(2, UCOORD=[30.0, 0.0], VCOORD=[-15.0, 0.0], VIS2DATA=[[-0.1, 0.5, 1.2], [1.0, 1.0, 1.0]])
    triangle = t3(1, T3PHI=[[90.0, -200.0, 0.0]], U1COORD=[1.0], V1COORD=[2.0], U2COORD=[3.0], V2COORD=[4.0])
    data = read_oifits(save(path, pair, triangle, vis2(1)))
    wave = np.float32(WAVES).astype(float)
    assert data.v2.value[:6].tolist() == [-0.1, 0.5, 1.2, 1, 1, 1]
    assert data.v2.block.tolist() == [0, 0, 0, 1, 1, 1, 2, 2, 2]
    np.testing.assert_array_equal(data.v2.uv[:3], [30, -15] / wave[:, None])
    np.testing.assert_array_equal(data.cp.uv[1], np.array([[1, 2], [3, 4]]) / wave[1])
    np.testing.assert_allclose(data.cp.value, np.radians([90, -200, 0]))
    np.testing.assert_allclose(data.cp.error, np.radians(0.05))
    origin = data.provenance
    assert (origin.target, origin.ra, origin.dec) == ("Star", 10, -20)
    assert (origin.files, origin.instruments) == ((str(path),), ("INS",))


def test_each_dropped_point_is_counted_once_and_reported(path):
    value, error, flag = np.full((4, 3), 0.5), np.full((4, 3), 0.1), np.zeros((4, 3), bool)
    flag[0, :2], value[0, 1:], error[1] = True, np.nan, [0, -1, np.inf]
    pair = vis2(VIS2DATA=value, VIS2ERR=error, FLAG=flag, UCOORD=[1, 2, np.nan, 4])
    data = read_oifits(save(path, pair, t3(FLAG=np.ones((2, 3), bool))))
    assert data.provenance.dropped_v2 == {"flagged": 2, "not finite": 5, "with an error not above zero": 2}
    assert counts(data) == (3, 0)
    assert "0 kept, 6 dropped (6 flagged)" in str(data)


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_one_channel(path, shape):
    pair = vis2(VIS2DATA=np.ones(shape), VIS2ERR=np.ones(shape), FLAG=np.zeros(shape, bool), UCOORD=np.ones(shape))
    assert counts(read_oifits(save(path, pair, waves=[2e-6]))) == (4, 0)


def test_one_flag_per_row_is_broadcast(path):
    data = read_oifits(save(path, vis2(3, FLAG=[False, True, False])))
    assert (data.v2.block.tolist(), data.provenance.dropped_v2) == ([0, 0, 0, 1, 1, 1], {"flagged": 3})


def test_columns_are_found_by_name_and_empty_tables_ignored(path, tmp_path):
    plain = vis2()
    columns = {name.lower(): plain.data[name] for name in plain.columns.names[::-1]}
    shuffled = table("OI_VIS2", {"EXTRA": np.arange(4), **columns}, INSNAME="INS")
    data = read_oifits(save(path, table("NOTES", {"A": [1]}), shuffled, t3(0)))
    assert_same_points(data, read_oifits(save(tmp_path / "plain.fits", plain)))


def test_equal_baselines_keep_every_measurement(path):
    data = read_oifits(save(path, vis2(UCOORD=np.ones(4), VCOORD=np.ones(4))))
    assert (data.n_v2, len(data.sampling)) == (12, 3)


def test_an_insname_belongs_to_its_own_file(tmp_path):
    save(tmp_path / "a.fits", vis2(1))
    save(tmp_path / "b.fits", vis2(1, 2), waves=[2.2e-6, 2.1e-6])
    np.testing.assert_array_equal(read_oifits(tmp_path).v2.wave, np.float32([*WAVES, 2.2e-6, 2.1e-6]))


def test_ways_to_name_files(tmp_path):
    folder = tmp_path / "nuit d'été [1]"
    first, second = save(folder / "a[1]*.fits"), save(folder / "b.OIFITS.gz", vis2(5))
    (folder / "notes.txt").write_text("seeing 0.8")
    (folder / "._b.fits").write_text("resource fork")
    (tmp_path / "link.fits").symlink_to(first)
    assert read_oifits(str(first)).provenance.files == (str(first),)
    for source in (folder, f"{folder}/[ab]*", [first, second, folder, tmp_path / "link.fits"], iter([first, second])):
        assert read_oifits(source).provenance.files == (str(first), str(second))


def test_an_image_in_a_folder_is_named_and_left_out(tmp_path, path):
    save(path)
    fits.writeto(tmp_path / "image.fits", np.ones((4, 4)))
    with pytest.warns(UserWarning, match="image.fits"):
        assert counts(read_oifits(tmp_path)) == (12, 6)
    with pytest.raises(InputError, match=r"image\.fits is not OIFITS"):
        read_oifits([path, tmp_path / "image.fits"])


def test_a_broken_file_in_a_folder_is_an_error(tmp_path, path):
    (tmp_path / "cut.fits").write_bytes(save(path).read_bytes()[:-2880])
    with pytest.raises(InputError, match=r"cut\.fits is truncated"):
        read_oifits(tmp_path)


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        (("HD 1234", 0, 0), ("hd_1234", 0, 0), True),
        (("MWC 275", 269.0887, -21.95607), ("HD163296", 269.08742, -21.95623), True),
        (("West", 359.9999, 5), ("East", 0.0001, 5), True),
        (("Science", 0, 0), ("Calibrator", 0, 0), False),
        (("Science", np.nan, np.nan), ("Calibrator", np.nan, np.nan), False),
        (("Science", 10, 5), ("Calibrator", 10, 5.01), False),
        (("HD 1 A", 10, 5), ("HD 1 B", 10, 5), False),
        (("T Tau N", 65.4976, 19.5351), ("T Tau S", 65.4976, 19.5349), False),
        (("T Tau Sa", 65.4976, 19.5349), ("T Tau Sb", 65.4976, 19.5349), False),
        (("HD 206893", 10, 5), ("HD 206893 B", 10, 5), False),
        (("HD 39060", 10, 5), ("beta Pic b", 10, 5), False),
        (("HD 24071", 10, 5), ("HD 24072", 10, 5.001), False),
        (("HD_222107(2)", 10, 5), ("HD_222107(8)", 10, 5), True),
        (("OBJECT", 10, 5), ("HD 1 B", 10, 5), True),
    ],
)
def test_which_entries_are_one_target(path, one, other, same):
    save(path, vis2(TARGET_ID=[1, 2, 2, 2]), stars=[one, other, ("Never observed", 50, 50)])
    assert read_oifits(path, target=one[0].upper()).n_v2 == (12 if same else 3)
    if same:
        assert f"{other[0]} (also named {one[0]})" in str(read_oifits(path))
    else:
        with pytest.raises(InputError, match="2 targets") as error:
            read_oifits(path)
        assert one[0] in str(error.value) and other[0] in str(error.value)


def test_components_are_told_apart_and_can_be_listed(path):
    stars = [("T Tau N", 65.4976, 19.5351), ("T Tau S", 65.4976, 19.5349), ("HD 284419", 65.4976, 19.535)]
    save(path, vis2(TARGET_ID=[1, 2, 2, 3]), stars=stars)
    with pytest.raises(InputError, match=r"3 targets.*within 5 arcsec.*different components"):
        read_oifits(path)
    assert read_oifits(path, target="T Tau S").n_v2 == 6
    both = read_oifits(path, target=["HD 284419", "t tau s"])
    assert (both.n_v2, both.provenance.target, both.provenance.aliases) == (9, "T Tau S", ("HD 284419",))


def test_a_list_takes_exactly_the_names_in_it(path):
    save(path, vis2(TARGET_ID=[1, 2, 2, 2]), stars=[("MWC 275", 10, 5), ("HD163296", 10, 5)])
    assert [read_oifits(path, target=name).n_v2 for name in ("MWC 275", ["MWC 275"])] == [12, 3]
    for names, message in [(["MWC 275", "Vega"], "named 'Vega'"), ([], "empty")]:
        with pytest.raises(InputError, match=message):
            read_oifits(path, target=names)


@pytest.mark.parametrize("name", ["OBJECT", "", "unknown"])
def test_a_placeholder_does_not_join_distant_stars(tmp_path, name):
    for number, ra in enumerate([10, 50, 50.0001]):
        save(tmp_path / f"{number}.fits", vis2(number + 1), stars=[(name, ra, -20)])
    for target in (None, name):
        with pytest.raises(InputError, match=f"2 targets.*'{name}@10.0000-20.0000'.*share the name"):
            read_oifits(tmp_path, target=target)
    assert read_oifits(tmp_path, target=f"{name}@50.0000-20.0000").n_v2 == 15


def test_a_real_name_outweighs_a_position_in_hours(tmp_path):
    save(tmp_path / "a.fits", stars=[("Vega", 279.23, 38.78)])
    save(tmp_path / "b.fits", vis2(1), stars=[("Vega", 18.615, 38.78)])
    data = read_oifits(tmp_path)
    assert data.n_v2 == 15 and "degrees apart" in data.notes[0]


def test_an_insname_in_another_case_and_no_flag_column(path, tmp_path):
    data = read_oifits(save(path, vis2(insname="ins", FLAG=None), t3(insname="Ins ", FLAG=None)))
    assert_same_points(data, read_oifits(save(tmp_path / "clean.fits")))
    assert (data.provenance.instruments, data.notes) == (("INS",), ())


@pytest.mark.parametrize(("key", "value"), [("NAXIS", 2e9), ("TFIELDS", 2e9), ("tfields", 1000), ("NAXIS2", -50)])
def test_impossible_sizes_in_a_header_are_refused_unread(path, key, value):
    content = save(path).read_bytes()
    start = content.rindex(f"{key.upper():8}=".encode())
    path.write_bytes(content[:start] + f"{key:8}= {int(value):20}".encode() + content[start + 30 :])
    with pytest.raises(InputError, match=f"{key.upper()} = {int(value):,}, and FITS allows"):
        read_oifits(path)


def test_a_name_in_utf8(path):
    path.write_bytes(save(path, stars=[("xx Pic", 1, 1)]).read_bytes().replace(b"xx Pic", "β Pic".encode()))
    assert read_oifits(path, target="β pic").provenance.target == "β Pic"


@pytest.mark.parametrize(
    ("options", "kept", "instruments"),
    [
        ({"insname": "ins"}, (12, 6), ("INS",)),
        ({"insname": "INS_K"}, (8, 0), ("INS_K(2)",)),
        ({"insname": ["INS", "INS_K(2)"]}, (20, 6), ("INS", "INS_K(2)")),
        ({"wavelength": (1.5e-6, 1.7e-6)}, (12, 6), ("INS",)),
        ({"wavelength": [(None, 1.5e-6), (2.15e-6, 3e-6)]}, (8, 2), ("INS", "INS_K(2)")),
        ({"wavelength": (1.6e-6, 1.6e-6)}, (4, 2), ("INS",)),
        ({"wavelength": (1.70001e-6, None)}, (8, 0), ("INS_K(2)",)),
    ],
)
def test_selection(path, options, kept, instruments):
    save(path, vis2(), t3(), wavelengths([2.1e-6, 2.2e-6], "INS_K(2)"), vis2(4, 2, "INS_K(2)"))
    data = read_oifits(path, **options)
    origin = data.provenance
    assert (counts(data), origin.instruments) == (kept, instruments)
    assert (data.n_v2 + sum(origin.dropped_v2.values()), data.n_cp + sum(origin.dropped_cp.values())) == (20, 6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wavelength": (1.5, 1.8)}, "1.5 micron is 1.5e-6"),
        ({"wavelength": 1.6e-6}, r"\(min, max\)"),
        ({"wavelength": (2e-6, 1e-6)}, "is above"),
        ({"wavelength": (np.nan, 1e-6)}, "finite"),
        ({"wavelength": (3e-6, 4e-6)}, "No usable points.*18 outside.*1.5e-06 to 1.7e-06"),
        ({"insname": "AMBER"}, "hold 'INS'"),
        ({"insname": []}, "empty"),
        ({"target": "Vega"}, "choices are 'Star'"),
    ],
)
def test_bad_selection(path, options, message):
    with pytest.raises(InputError, match=message):
        read_oifits(save(path), **options)


@pytest.mark.parametrize(
    ("hdus", "message"),
    [
        ([vis2(4, 2)], r"OI_VIS2 \(HDU 3\) of .*data.fits: column VIS2DATA has shape \(4, 2\).*hold 3"),
        ([vis2(), t3(FLAG=np.zeros((2, 2), bool))], r"OI_T3 \(HDU 4\).*FLAG has shape"),
        ([vis2(UCOORD=np.ones((4, 3)))], "UCOORD has shape"),
        ([vis2(UCOORD=list("abcd"))], "UCOORD does not hold"),
        ([vis2(VIS2ERR=None)], "no VIS2ERR column"),
        ([vis2(insname="OTHER")], "OI_WAVELENGTH table with INSNAME 'OTHER'"),
        ([vis2(), wavelengths([1e-6, 2e-6, 3e-6])], "differing OI_WAVELENGTH"),
        ([vis2(insname="UM"), wavelengths([1.5, 1.6, 1.7], "UM")], "must be in metres"),
        ([vis2(TARGET_ID=[1, 1, 1, 7])], "TARGET_ID 7"),
        ([vis2(), targets(("Another", 1, 1))], "lists 2 stars"),
        ([vis2(FLAG=np.ones(4, bool))], "No usable points.*12 flagged"),
        ([table("OI_VIS", {"VISAMP": [1.0]}, INSNAME="INS")], "OI_VIS.*VISAMP has shape"),
        ([table("OI_Q4", {"Q4AMP": [1.0]})], "No usable points.*no OI_VIS2, OI_T3 or OI_VIS"),
    ],
)
def test_bad_tables(path, hdus, message):
    with pytest.raises(InputError, match=message):
        read_oifits(save(path, *hdus))


def test_bad_sources(tmp_path):
    (tmp_path / "none").mkdir()
    (tmp_path / "empty.fits").touch()
    (tmp_path / "page.fits").write_text("<html>Not found</html>")
    for source, message in [
        (tmp_path / "missing.fits", "No file matches"),
        (tmp_path / "missing" / "*.fits", "No file matches"),
        (tmp_path / "none", "no FITS files"),
        (tmp_path / "empty.fits", "is empty"),
        (tmp_path / "page.fits", "not a FITS file"),
        ([], "No files"),
        ("", "Expected a path"),
        (None, "Expected a path"),
    ]:
        with pytest.raises(InputError, match=message):
            read_oifits(source)


def test_a_cut_anywhere_within_an_hdu_is_noticed(path):
    whole = save(path).read_bytes()
    starts = {hdu.fileinfo()["hdrLoc"] for hdu in open_oifits(path)}
    for size in {*range(2880, len(whole), 2880), *range(7, len(whole), 311)} - starts:
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match="truncated"):
            read_oifits(path)


@pytest.mark.parametrize("size", [5, 30, 400, -4])
def test_truncated_gzip(tmp_path, size):
    path = save(tmp_path / "data.fits.gz")
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(InputError, match="truncated"):
        read_oifits(path)


@pytest.mark.parametrize(
    ("good", "bad"), [(b"'3D ", b"'3? "), (b"NAXIS1  =", b"NAXISX  ="), (b"XTENSION", b"GARBAGE!")]
)
def test_damaged_header(path, good, bad):
    path.write_bytes(bad.join(save(path).read_bytes().rsplit(good, 1)))
    with pytest.raises(InputError, match="damaged"):
        read_oifits(path)


@pytest.mark.parametrize("tail", [b"\n", bytes(2880)], ids=["newline", "zeros"])
def test_blank_bytes_after_the_last_table_are_harmless(path, tail):
    path.write_bytes(save(path).read_bytes() + tail)
    assert counts(read_oifits(path)) == (12, 6)


def test_limits(tmp_path, path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_BYTES", 1 << 20)
    huge = tmp_path / "huge.fits.gz"
    huge.write_bytes(gzip.compress(save(path).read_bytes()) + gzip.compress(bytes(1 << 22)) * 2500)  # 10 GB
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read_oifits(huge)
    monkeypatch.setattr(reader, "MAX_POINTS", 17)
    with pytest.raises(InputError, match="18 points are past the limit of 17"):
        read_oifits(path)
    assert len(read_oifits(path, wavelength=(0, 1.6e-6))) == 12


def test_threads_agree(path):
    with ThreadPoolExecutor(4) as pool:
        first, *others = pool.map(read_oifits, [save(path)] * 8)
    for other in others:
        assert_same_points(other, first)


def test_grids_of_an_open_file_line_up_with_the_points(path):
    with fits.open(save(path, vis2(FLAG=np.eye(4, 3, dtype=bool)), t3())) as hdus:
        pair, triangle = tables = read_tables(hdus)
        assert [hdus[found.index].name for found in tables] == ["OI_VIS2", "OI_T3"]
    assert (pair.value.shape, triangle.value.shape, pair.usable.sum()) == ((4, 3), (2, 3), 9)
    selection = select(tables, wavelength=(1.55e-6, None))
    data = gather(tables, selection)
    for found, mask, points in zip(tables, selection.masks, (data.v2, data.cp), strict=True):
        rows, channels = mask.nonzero()
        np.testing.assert_array_equal((found.baselines[rows].T / found.channels[channels]).T, points.uv)
        np.testing.assert_array_equal(found.channels[channels], points.wave)


def test_points_that_an_earlier_file_holds_are_read_once(tmp_path):
    once = read_oifits([save(tmp_path / "a.fits"), save(tmp_path / "b.fits", vis2(rows=5))])
    (tmp_path / "c.fits.gz").write_bytes(gzip.compress((tmp_path / "a.fits").read_bytes()))
    write_oifits(once, tmp_path / "merged.fits")
    data = read_oifits(tmp_path)
    assert_same_points(data, once)
    assert data.provenance.files == once.provenance.files
    assert "27 kept, 39 dropped (39 repeated from an earlier file)" in str(data)


def test_closure_phases_declared_in_radians(tmp_path):
    (table := t3()).columns["T3PHI"].unit = "rad"
    data = read_oifits(save(tmp_path / "a.fits", table))
    np.testing.assert_allclose(data.cp.value, table.data["T3PHI"].ravel())
    np.testing.assert_allclose(data.cp.error, 0.05)
