"""The protocol's SPARCO components as our stars and components, and back."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from ...errors import LONGEST_WAVE, InputError
from ...lists import several
from ...physics.catalogue import describe
from ...physics.components import Background, Component, Image, Point, UniformDisc
from ...physics.parameters import INDEX, SIZE, TEMPERATURE
from ...physics.scene import SPARCO_PARTS, Scene
from ...physics.sparco import SPARCO
from ...physics.spectra import BlackBody, PowerLaw, Spectrum
from .parameters import Parameters

_IMAGE, _PRIMARY, _SECONDARY, _BACKGROUND = (names for _, names in SPARCO_PARTS)
_KEYS = {"flux": "SFLU", "index": "SIDX", "temperature": "STEM", "east": "SDEX", "north": "SDEY", "diameter": "SPAR"}
_SPECTRA = {PowerLaw: "POW", BlackBody: "BB"}


@dataclass(frozen=True)
class Stars:
    """The first two stars and the first background go by SPARCO's names, such as `fstar`, whatever their spectra.

    `star` can hold only power laws. Black bodies and further sources are `components`, named "smod1" and so on.
    """

    star: SPARCO
    components: tuple[Component, ...] = ()
    fractions: tuple[str, ...] = ()  # the name in the `Scene` of SFLU1, SFLU2 and so on
    aliases: tuple[tuple[str, str], ...] = ()  # SPARCO's name and the scene's, for the values of black bodies

    def beside(self, given: Iterable[Component] | Component) -> tuple[Component, ...]:
        """With the caller's own components, among which an `Image` takes the place of SPEC0."""
        others = several(given)
        replaced = any(isinstance(component, Image) for component in others)
        return (*(own for own in self.components if not (replaced and isinstance(own, Image))), *others)

    def renamed(self, fit: Iterable[str] | str | None) -> list[str]:
        return [dict(self.aliases).get(name, name) for name in several(fit or ())]


def read_stars(parameters: Parameters) -> Stars:
    count = parameters.integer("SNMODS", 0, 0, 999)
    if not count:
        return Stars(SPARCO(fstar=0.0))
    values = {"wave0": parameters.number("SWAVE0", None, 1e-9, LONGEST_WAVE), "fstar": 0.0, "udstar": 0.0}
    sources = [_source(parameters, i) for i in range(1, count + 1)]
    if (total := sum(vars(source)["flux"] for source in sources)) >= 1:
        raise InputError(f"The SFLU keys sum to {total:g}, which leaves no flux for the image.")
    has_disc = any(isinstance(source, UniformDisc) for source in sources)
    free: dict[type, list[Mapping[str, str]]] = {
        Image: [_IMAGE],
        UniformDisc: [_PRIMARY],
        Point: [_SECONDARY] if has_disc else [_PRIMARY, _SECONDARY],
        Background: [_BACKGROUND],
    }
    components, fractions, aliases = [], [], dict[str, str]()
    for source in (Image(spectrum=_spectrum(parameters, 0), name="image"), *sources):
        slot = free[type(source)].pop(0) if free[type(source)] else {}
        own = {key: getattr(holder, key) for holder in (source, source.spectrum) for key in holder.kinds()}
        if slot and "index" in own:
            values |= {slot[key]: value for key, value in own.items()}
            fractions.append(slot.get("flux", ""))
        else:
            components.append(source)
            fractions.append(f"{source.name}.flux")
            keys = {key: "temperature" if key == "index" else key for key in slot}
            aliases |= {name: f"{source.name}.{keys[key]}" for key, name in slot.items()}
    return Stars(SPARCO(**values), tuple(components), tuple(fractions[1:]), tuple(aliases.items()))


def _source(parameters: Parameters, i: int) -> Component:
    model = parameters.choice(f"SMOD{i}", ("STAR", "UD", "BG"))
    flux = parameters.number(f"SFLU{i}", None, 0, 1)
    own: dict[str, Any] = {"spectrum": _spectrum(parameters, i), "name": f"smod{i}"}
    if model == "BG":
        return Background(flux, **own)
    own |= {"east": parameters.number(f"SDEX{i}", 0), "north": parameters.number(f"SDEY{i}", 0)}
    if model == "STAR":
        return Point(flux, **own)
    return UniformDisc(flux, parameters.number(f"SPAR{i}", None, SIZE.low, SIZE.high), **own)


def _spectrum(parameters: Parameters, i: int) -> Spectrum:
    if parameters.choice(f"SPEC{i}", tuple(_SPECTRA.values()), "POW") == "POW":
        return PowerLaw(parameters.number(f"SIDX{i}", None if i else 0, INDEX.low, INDEX.high))
    return BlackBody(parameters.number(f"STEM{i}", None, TEMPERATURE.low, TEMPERATURE.high))


def star_cards(scene: Scene, stars: Stars, parameters: Parameters) -> dict[str, Any]:
    """The keys that describe `scene`. Sources keep their numbers, and any of SPARCO's that a fit gave flux follow."""
    (image, of_image), *others = scene.parts
    parts = {names["flux"]: (part, names) for part, names in others}
    lit = (names["flux"] for names in (_PRIMARY, _SECONDARY, _BACKGROUND) if scene.named[names["flux"]])
    present = list(dict.fromkeys([*stars.fractions, *lit]))
    if not present and not scene.components:
        return {"SNMODS": 0}
    cards: dict[str, Any] = {"SWAVE0": scene.star.wave0, "SNMODS": len(present), "SFLU0": scene.image_flux}
    for i, (part, names) in enumerate([(image, of_image), *(parts[name] for name in present)]):
        if type(part.spectrum) not in _SPECTRA:  # the caller's own Image, which `component_cards` describes
            continue
        values = {key: scene.named[name] for key, name in names.items()}
        if i:
            given = str(parameters.given.get(f"SMOD{i}"))
            if not values.get("diameter") and given.upper() != "UD":
                values.pop("diameter", None)
            model = "UD" if "diameter" in values else "STAR" if "east" in values else "BG"
            cards[f"SMOD{i}"] = given if given.upper() == model else model  # each release of the GUI has its own case
        cards[f"SPEC{i}"] = _SPECTRA[type(part.spectrum)]
        cards |= {f"{_KEYS[key]}{i}": value for key, value in values.items()}
    return cards


def component_cards(scene: Scene, stars: Stars) -> dict[str, str]:
    """The caller's own components, for which the protocol has no keys."""
    from_the_file = {component.name for component in stars.components}
    own = (component for component in scene.components if component.name not in from_the_file)
    return {f"COMP{number}": json.dumps(describe(component)) for number, component in enumerate(own, 1)}
