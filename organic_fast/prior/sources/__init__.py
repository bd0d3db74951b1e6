"""Families of source models. Each maps a standard normal vector to an image, which a generator can learn to emulate."""

from ...errors import check_choice
from .disc import DiscFamily
from .family import Family
from .pinwheel import PinwheelFamily
from .star import StarFamily

FAMILIES: dict[str, Family] = {family.name: family for family in (DiscFamily(), PinwheelFamily(), StarFamily())}


def get_family(name: str) -> Family:
    check_choice("The family", name, FAMILIES)
    return FAMILIES[name]
