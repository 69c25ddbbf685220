"""The published risk equations that a study can name: each `Equation` in a file of this folder."""

from cvd_core.clinical.equations.equation import Equation
from cvd_core.discovery import defined_in

_FOUND = [each for each in defined_in(__name__) if isinstance(each, Equation)]
_FOUND.sort(key=lambda each: (each.paper_number is None, not each.by_default, each.name))

EQUATIONS: dict[str, Equation] = {equation.name: equation for equation in _FOUND}
"""In the order of a report's rows: the paper's, then those that are scored by default."""
