"""The [models.NAME] sections."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cvd_core.settings.base import Section, as_list, without_repeats

Name = Annotated[str, Field(min_length=1)]
_TRAINING_KEYS = ("inputs", "target", "method", "impute")


class ModelSettings(Section):
    """A key that is left out has the built-in model's value, or else the default."""

    inputs: Annotated[list[Name], BeforeValidator(as_list), AfterValidator(without_repeats)] = (
        Field([], description="'photograph', and any variables, definitions or extra columns.")
    )
    target: Name = Field("prevalent", description="'prevalent', 'incident' or a numeric column.")
    method: Literal["network", "logistic", "cox"] = Field(
        "network", description="'logistic' suits a prevalent target, and 'cox' an incident one."
    )
    outcome: Name | None = Field(None, description="One of outcomes. Default: the first.")
    baseline: Name | None = Field(
        None, description="The model that its added value is measured against. Default: its twin."
    )
    impute: bool = Field(False, description="Fill missing inputs from the training rows.")
    column: Name | None = Field(
        None, description="A cohort's column that holds a ready-made risk by the horizon."
    )

    @property
    def training_keys(self) -> list[str]:
        """Those that were given and say how to train."""
        return [key for key in _TRAINING_KEYS if key in self.model_fields_set]

    @model_validator(mode="after")
    def _a_column_is_not_trained(self) -> Self:
        if self.column and self.training_keys:
            raise ValueError(f"A ready-made column is not trained: remove {self.training_keys[0]}.")
        return self
