"""The published risk equations that a study can name. A new one is a file and an entry here."""

from cvd_core.clinical.equations import framingham, pce, prevent, score2
from cvd_core.clinical.equations.equation import Equation

EQUATIONS: dict[str, Equation] = {
    equation.name: equation
    for equation in (pce.EQUATION, framingham.EQUATION, score2.EQUATION, *prevent.EQUATIONS)
}
