"""The [explanations] section."""

from typing import Annotated

from pydantic import BeforeValidator, Field, field_serializer

from cvd_core.provenance import fingerprint
from cvd_core.settings.base import Section, as_list


class ExplanationSettings(Section):
    models: Annotated[list[str], BeforeValidator(as_list)] | None = Field(
        None, description="The trained models to explain. Default: the one with most inputs."
    )
    images: Annotated[list[str], BeforeValidator(as_list)] = Field(
        [], max_length=200, description="The image_id of photographs to show instead of a sample."
    )
    per_outcome: int = Field(
        2,
        ge=0,
        le=50,
        description="People shown of each kind, such as false positives or high scores, a cohort.",
    )
    people: int = Field(
        100,
        ge=2,
        le=10_000,
        description="People sampled from a cohort for the background and the mean importance.",
    )

    @field_serializer("images", when_used="json")
    def _without_names(self, images: list[str]) -> list[str]:
        # Settings are stored with results and printed in the report, and a name holds an id.
        return [fingerprint(images)] if images else []
