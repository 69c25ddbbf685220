"""The [variables.NAME] sections: variables of the user's own."""

import re
from dataclasses import replace
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PositiveInt, field_validator, model_validator

from cvd_core.clinical.variables import BUILT_IN_VARIABLES, UkbField, Unit, Variable
from cvd_core.settings.base import Section
from cvd_core.tables import COHORT

COLUMN_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")


class VariableSettings(Section):
    title: str | None = Field(None, description="What the report calls it.")
    category: bool = Field(False, description="Its values name categories, even if numbers.")
    unit: str | None = Field(None, description="Its unit. A reading in another is a bad cell.")
    range: tuple[float, float] | None = Field(
        None, description="The lowest and highest plausible value. Others are bad cells."
    )
    ukb_field: PositiveInt | None = Field(None, description="Its numeric field in UK Biobank.")
    omop_concepts: list[PositiveInt] | None = Field(
        None, description="Its measurement concepts in OMOP."
    )

    @field_validator("range")
    @classmethod
    def _in_order(cls, ends: tuple[float, float] | None) -> tuple[float, float] | None:
        if ends and ends[0] >= ends[1]:
            raise ValueError("write the lowest value first, as in [40, 200]")
        return ends

    @model_validator(mode="after")
    def _a_category_is_no_measurement(self) -> Self:
        if self.category and (self.unit or self.range or self.ukb_field or self.omop_concepts):
            raise ValueError(
                "A category comes from a manifest or from extras, and takes only a title."
            )
        return self

    def applied_to(self, variable: Variable) -> Variable:
        """The variable, with each key that was given in place of its own."""
        if self.category:
            return Variable(self.title or variable.title, "category", "person")
        if self.ukb_field or self.omop_concepts:
            variable = replace(variable, source="reading", derived_from=(), derive=None)
        concepts = variable.omop_concepts
        if self.omop_concepts is not None:
            concepts = {concept: concepts.get(concept) for concept in self.omop_concepts}
        return replace(
            variable,
            title=self.title or variable.title,
            units=(Unit(self.unit),) if self.unit else variable.units,
            range=self.range or variable.range,
            ukb_fields=(UkbField(self.ukb_field),) if self.ukb_field else variable.ukb_fields,
            omop_concepts=concepts,
        )


def _checked(declared: dict[str, VariableSettings]) -> dict[str, VariableSettings]:
    short_names = {each.short_name: name for name, each in BUILT_IN_VARIABLES.items()}
    for name, keys in declared.items():
        built_in = BUILT_IN_VARIABLES.get(name)
        if not COLUMN_NAME.fullmatch(name):
            raise ValueError(f"'{name}' names a column: use lower-case letters, digits and '_'.")
        if name in short_names:
            raise ValueError(f"'{name}' is built in, as '{short_names[name]}'.")
        if built_in is None and name in (*COHORT.names, "image", "photograph"):
            raise ValueError(f"cvd has its own use for '{name}'. Choose another name.")
        if built_in and (built_in.kind != "number" or built_in.source == "person"):
            raise ValueError(f"'{name}' is built in and is no measurement. Choose another name.")
        if built_in and (keys.unit or keys.category):
            raise ValueError(f"'{name}' is built in, and always in {built_in.unit}.")
    return declared


Variables = Annotated[dict[str, VariableSettings], AfterValidator(_checked)]
