"""What a model can learn to predict. Each subclass of `Target` in this folder is a target."""

from typing import Annotated, Any

from pydantic import BeforeValidator, SerializeAsAny

from cvd_core.discovery import subclasses_in
from cvd_core.targets.incident import Incident
from cvd_core.targets.numeric import Numeric
from cvd_core.targets.prevalent import Prevalent
from cvd_core.targets.target import Target

__all__ = ["AnyTarget", "Incident", "Numeric", "Prevalent", "Target", "target_of"]

_BY_KIND: dict[str, type[Target]] = {
    each.model_fields["kind"].default: each for each in subclasses_in(__name__, Target)
}


def target_of(name: str, horizon_years: float = 10) -> Target:
    """The target that a model's `target` key names, before it has seen any rows.

    A name that is no target's `kind` is a numeric column. Only a risk keeps the horizon.
    """
    fields = {"name": name, "horizon_years": horizon_years}
    return _BY_KIND.get(name, Numeric).model_validate(fields)


def _from_json(stored: Any) -> Any:
    return _BY_KIND[stored["kind"]].model_validate(stored) if isinstance(stored, dict) else stored


AnyTarget = Annotated[SerializeAsAny[Target], BeforeValidator(_from_json)]
"""A field that is stored, and read back, as the subclass that it holds."""
