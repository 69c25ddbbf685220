"""The [scoring] section."""

from typing import Literal

from pydantic import Field

from cvd_core.settings.base import Section

Precision = Literal["auto", "float32", "bfloat16", "float16"]


class ScoringSettings(Section):
    passes: int = Field(
        default=100, ge=2, le=1000, description="Passes of MC dropout for each photograph."
    )
    precision: Precision = Field(
        default="auto",
        description="'auto' takes 16 bits only where they are faster and close to float32.",
    )
    runtime: Literal["auto", "openvino", "tensorflow"] = Field(
        default="auto",
        description="What runs the backbone. 'auto': TensorFlow on GPUs, else OpenVINO.",
    )
    score2_region: Literal["low", "moderate", "high", "very_high"] | None = Field(
        default=None, description="The risk region of SCORE2, which is skipped without one."
    )
    # These two change no score, so they are left out of what makes scores outdated.
    workers: int | None = Field(
        default=None,
        ge=1,
        exclude=True,
        description="The most CPU cores to use. Default: all of Ray's.",
    )
    batch_size: int = Field(
        default=128,
        ge=1,
        le=1024,
        exclude=True,
        description="The most photographs in one unit of work.",
    )
