"""Finds the inputs that would give a model its answer."""

import re
from dataclasses import replace

from cvd_core.clinical.definitions import shares_codes
from cvd_core.clinical.variables import BUILT_IN_VARIABLES
from cvd_core.inputs.delimited import header_key
from cvd_core.models import ModelSpec
from cvd_core.settings.definitions import Definitions
from cvd_core.tables import OutcomeColumns

_BOOKKEEPING = ("person_id", "image", "image_id", "image_uri", "split", "photo_date")
_FOLLOW_UP = re.compile(r"(event|time_(years|months|days)|exclusion|label_latent_\d+)")
_FIRST_DATE = re.compile(r"first_\w+_date")


class Leakage:
    def __init__(self, outcomes: list[str], definitions: Definitions, *, coded: bool) -> None:
        """`coded` says that some cohort takes variables such as diabetes from diagnosis codes."""
        self._outcomes, self._definitions, self._coded = outcomes, definitions, coded

    def check(self, spec: ModelSpec) -> None:
        """Raise ValueError if the model reads what it should predict, or what came later."""
        for name in spec.covariates:
            if reason := self._of_input(name, spec):
                raise ValueError(
                    f"models.{spec.name}: '{name}' cannot be an input, since it {reason}. "
                    "List the model's inputs without it."
                )
        if spec.column and (reason := self._of_column(spec.column, spec)):
            raise ValueError(f"models.{spec.name}: '{spec.column}' is no risk: it {reason}.")
        if spec.score_kind == "value" and self._of_column(spec.target, spec):
            raise ValueError(
                f"models.{spec.name}: '{spec.target}' is no measurement. To predict an outcome, "
                'set target to "prevalent" or "incident".'
            )

    def removed_from(self, spec: ModelSpec) -> ModelSpec:
        """The model without such inputs: a study of diabetes does not predict it from diabetes."""
        fair = tuple(name for name in spec.inputs if not self._of_input(name, spec))
        return spec if fair == spec.inputs else replace(spec, inputs=fair, paper_number=None)

    def _of_input(self, name: str, spec: ModelSpec) -> str | None:
        """Why the model may not take this input, as the end of a sentence; None if it may."""
        # A model finds its columns however they are spelt.
        name = header_key(name)
        if name == header_key(spec.target):
            return "is the target"
        return self._of_column(name, spec) or self._of_disease(name, spec)

    def _of_column(self, name: str, spec: ModelSpec) -> str | None:
        name = header_key(name)
        if name in _BOOKKEEPING:
            return "does not describe the person's health"
        if name in ("label", OutcomeColumns(spec.outcome).label):
            return "is an outcome's label"
        bare = [name, *(name.removeprefix(f"{outcome}_") for outcome in self._outcomes)]
        if any(map(_FOLLOW_UP.fullmatch, bare)) or _FIRST_DATE.fullmatch(name):
            return "depends on what happened after the index date"
        return None

    def _of_disease(self, name: str, spec: ModelSpec) -> str | None:
        """A diagnosis by the index date is a fair input for anything but prevalent disease."""
        if spec.score_kind != "probability":
            return None
        if name == spec.outcome:
            return "is the target"
        if name in BUILT_IN_VARIABLES and not self._coded:
            return None
        disease = self._definitions.resolve(name.removesuffix("_label"))
        outcome = disease and self._definitions.resolve(spec.outcome)
        if disease and outcome and shares_codes(disease, outcome):
            return f"shares a code with the target, prevalent {spec.outcome}"
        return None
