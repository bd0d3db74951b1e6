"""Which planes `vary` makes, and what it refuses."""

from dataclasses import replace

import numpy as np
import pytest
from changing_cases import CHANNELS, REST, STAR, H, nights, rotating

import organic_fast as of
from organic_fast.engine.planes.variation import check_variation
from organic_fast.physics.lines import find_lines


def variation(data, vary, lines=None, epoch_length=None):
    return check_variation(data, vary, lines, epoch_length)[1]


@pytest.mark.parametrize(
    ("days", "length", "middles"),
    [
        ([0, 1, 2, 30, 31, 290], None, [1, 30.5, 290]),
        ([0, 1, 2], None, [0, 1, 2]),
        ([0, 1, 2, 30, 31, 290], 60, [12.8, 290]),
        ([0, 0.1, 0.3], 0.15, [0.05, 0.3]),
    ],
)
def test_epochs_come_from_the_dates(days, length, middles):
    data = nights(59000 + np.array(days), hours=[0])
    assert variation(data, "time", epoch_length=length).axes.mjds - 59000 == pytest.approx(middles)


def test_each_band_has_planes_at_its_ends_and_none_lie_between_bands():
    waves = variation(nights([59000], [*H, 3e-6, 3.2e-6, 3.4e-6], [0]), "wavelength").axes.wavelengths
    assert waves[[0, 2, 3, 5]] == pytest.approx([1.5e-6, 1.8e-6, 3e-6, 3.4e-6]) and len(waves) == 6


@pytest.mark.parametrize("use", [("v2",), ("visphi",), ("v2", "cp", "visphi", "flux")])
def test_a_line_is_found(use):
    ((low, high),) = find_lines(rotating().using(use))
    assert CHANNELS[5] < low < CHANNELS[10] < REST < CHANNELS[13] < high < CHANNELS[18]


def test_noise_bad_pixels_and_the_air_are_no_lines():
    data = rotating(0).using(["v2", "cp", "visphi", "flux"])
    spiked = replace(data.v2, value=data.v2.value + 0.1 * np.isin(data.v2.wave, CHANNELS[7:9]))
    absorbed = replace(data.flux, value=data.flux.value * (1 - 0.3 * np.isin(data.flux.wave, CHANNELS[15:19])))
    assert find_lines(data) == find_lines(replace(data, v2=spiked, flux=absorbed)) == []


def test_a_line_that_a_star_may_absorb_is_not_drawn_as_emission():
    data = rotating()
    data = replace(data, flux=replace(data.flux, value=2 - data.flux.value))
    fitted, planes = check_variation(data, "wavelength", None, None, has_star=True)
    assert not planes.lines and len(planes.absorbed) == 1 and CHANNELS[12] not in fitted.sampling.wave
    assert len(variation(data, "wavelength").lines) == 1


def test_phases_and_spectra_are_added_unless_the_user_chose():
    data = rotating()
    assert list(check_variation(data, "wavelength", None, None)[0].used) == ["v2", "cp", "visphi", "flux"]
    assert list(check_variation(data.using("v2"), "wavelength", None, None)[0].used) == ["v2"]


def test_an_uncalibrated_spectrum_serves_only_near_a_line_in_emission():
    data = rotating()
    data = replace(data, flux=replace(data.flux, order=data.flux.order + 2))
    near = check_variation(data, "wavelength", (CHANNELS[11], CHANNELS[12]), None)[0].flux
    assert 0 < len(near) < len(data.flux) and near.wave.min() < CHANNELS[11]
    assert "flux" not in check_variation(data, "wavelength", [], None)[0].used


@pytest.mark.parametrize(
    ("data", "options", "told"),
    [
        (nights([59000]), {"vary": "colour"}, "vary"),
        (nights([59000]), {"vary": True}, "vary"),
        (nights([59000]), {"vary": "time"}, "one epoch"),
        (nights([59000, np.nan]), {"vary": "time"}, "no date"),
        (nights([59000], [1.6e-6]), {"vary": "wavelength"}, "one wavelength"),
        (nights([59000]), {"lines": (1.6e-6, 1.7e-6)}, "needs vary='wavelength'"),
        (nights([59000]), {"vary": "wavelength", "epoch_length": 3}, "needs vary='time'"),
        (nights([59000]), {"vary": "wavelength", "lines": (2.1e-6, 2.2e-6)}, "no channel"),
        (nights([59000]), {"vary": "wavelength", "lines": (1e-6, 2e-6)}, "no continuum"),
        (nights([59000]), {"vary": "wavelength", "recipe": "fast"}, "needs the recipe 'auto'"),
        (nights(59000 + 10 * np.arange(201), H[:1], [0]), {"vary": "time"}, "201 planes, past the limit"),
        (nights(59000 + 10 * np.arange(70), H, [0]), {"vary": "both"}, "210 planes, past the limit"),
    ],
)
def test_what_cannot_vary_is_refused(data, options, told):
    with pytest.raises(of.InputError, match=told):
        of.reconstruct(data, STAR, **options)


def test_a_grid_takes_no_vary():
    with pytest.raises(of.InputError, match="no vary"):
        of.grid(nights([59000, 59010]), of.SPARCO(fstar=[0.3, 0.4]), vary="time")
