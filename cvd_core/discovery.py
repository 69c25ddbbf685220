"""Finds what the files of a folder define, so that a new file need not be listed anywhere."""

from importlib import import_module
from inspect import isabstract, isclass
from pkgutil import iter_modules
from typing import Any


def defined_in(package: str) -> list[Any]:
    """Every top-level value of a package's modules. What they import is there too."""
    names = [module.name for module in iter_modules(import_module(package).__path__)]
    return [value for name in names for value in vars(import_module(f"{package}.{name}")).values()]


def subclasses_in(package: str, base: type) -> list[Any]:
    """The concrete subclasses of `base` among them."""
    classes = filter(isclass, defined_in(package))
    return [each for each in classes if issubclass(each, base) and not isabstract(each)]
