"""What a model can learn to predict, one target a file."""

from typing import Annotated

from pydantic import Field

from cvd_core.models import INCIDENT, PREVALENT
from cvd_core.targets.incident import Incident
from cvd_core.targets.numeric import Numeric
from cvd_core.targets.prevalent import Prevalent

AnyTarget = Annotated[Prevalent | Incident | Numeric, Field(discriminator="kind")]


def target_of(name: str, horizon_years: float = 10) -> AnyTarget:
    """The target that a model's `target` key names, before it has seen any rows."""
    named: dict[str, AnyTarget] = {
        PREVALENT: Prevalent(),
        INCIDENT: Incident(horizon_years=horizon_years),
    }
    return named.get(name) or Numeric(name=name)
