"""The precision of each backbone: chosen once, by trial, and then pinned in the output folder."""

import zlib
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from pydantic import BaseModel, TypeAdapter, ValidationError

from cvd_core import progress, storage
from cvd_core.errors import InputError
from cvd_core.settings.scoring import ScoringSettings
from cvd_ray.features import hardware
from cvd_ray.features.encoding import encode_photographs
from cvd_ray.features.store import count_lacking
from cvd_ray.scoring.models import Model, NotNumbers
from cvd_ray.scoring.rows import Partition

SAMPLE = 128
# Fewer have no 99th percentile, and could not vouch for the photographs of a later run.
FEWEST_TRIED = 100
MEAN_LIMIT = 0.005
TAIL_LIMIT = 0.02
SPEED_UP = 2.0
"""About how much faster a backbone runs in 16 bits."""


class Pin(BaseModel):
    asked: tuple[str, str]
    """The settings `precision` and `runtime`; changing either chooses afresh."""
    precision: str = "float32"
    runtime: str = "auto"
    photographs: int = 0
    """How many were tried or, if a trial would not have saved time, how many there were."""
    mean_error: float | None = None
    tail_error: float | None = None
    """The 99th percentile of the difference between 16-bit and float32 scores."""

    @property
    def had_too_few(self) -> bool:
        return 0 < self.photographs < FEWEST_TRIED

    @property
    def was_not_worth_trying(self) -> bool:
        return self.photographs > 0 and self.mean_error is None

    def answers(self, asked: tuple[str, str]) -> bool:
        return self.asked == asked and not (self.had_too_few and self.precision != "float32")

    def __str__(self) -> str:
        if self.was_not_worth_trying:
            return f"float32, as trying 16 bits would not pay for {self.photographs:,} photographs"
        if self.had_too_few:
            return f"float32, as only {self.photographs} photographs could be tried in 16 bits"
        if self.mean_error is None:
            return self.precision
        return (
            f"{self.precision} (on {self.photographs} photographs 16 bits moved its score by "
            f"{self.mean_error:.4f} on average and {self.tail_error:.4f} at the 99th percentile)"
        )


_PINS = TypeAdapter(dict[str, Pin])


def is_close(errors: np.ndarray) -> bool:
    return bool(
        len(errors) >= FEWEST_TRIED
        and errors.mean() <= MEAN_LIMIT
        and np.percentile(errors, 99) <= TAIL_LIMIT
    )


def read_pins(output: str) -> dict[str, Pin]:
    """Return the choices made in this output folder, by `Model.identity`."""
    location = storage.join(output, "precision.json")
    try:
        return _PINS.validate_json(storage.read_bytes(location))
    except FileNotFoundError:
        return {}
    except ValidationError:
        raise InputError(f"{location} is damaged. Delete it to choose afresh.") from None


def settle(
    models: Sequence[Model], rows: pa.Table, store: str, output: str, settings: ScoringSettings
) -> list[Model]:
    """Return the models, with the precision and runtime that this output folder has for them."""
    if settings.precision == "float32":
        return list(models)
    asked = (settings.precision, settings.runtime)
    pins = {model: pin for model, pin in read_pins(output).items() if pin.answers(asked)}
    _offer_a_trial(models, pins, len(rows))
    if new := [model for model in models if model.encoder and model.identity not in pins]:
        exact = _exact_backbones(models, pins)
        pins |= {m.identity: Pin(asked=asked) for m in new if _backbone(m) in exact}
        pins |= _choose([m for m in new if m.identity not in pins], rows, store, settings)
        exact = _exact_backbones(models, pins)
        for model in (model for model in new if model.identity in pins):
            if _backbone(model) in exact:
                pins[model.identity].precision, pins[model.identity].runtime = "float32", "auto"
            progress.say(f"{model.name}: {pins[model.identity]}")
        content = _PINS.dump_json(read_pins(output) | pins, indent=2)
        storage.write_bytes(storage.join(output, "precision.json"), content)
    return [as_pinned(model, pins) for model in models]


def as_pinned(model: Model, pins: dict[str, Pin]) -> Model:
    pin = pins.get(model.identity)
    return model.run_as(pin.precision, pin.runtime) if pin else model


def _offer_a_trial(models: Sequence[Model], pins: dict[str, Pin], photographs: int) -> None:
    for model in models:
        pin = pins.get(model.identity)
        if pin and pin.was_not_worth_trying and photographs > SPEED_UP * (pin.photographs + SAMPLE):
            progress.say(f"{model.name}: {pin}. Delete precision.json to try it now.")


def _backbone(model: Model) -> str | None:
    return model.index.backbone_fingerprint


def _exact_backbones(models: Sequence[Model], pins: dict[str, Pin]) -> set[str | None]:
    """A backbone that must run in float32 for one model would only run twice for the others."""
    pinned = [model for model in models if model.identity in pins]
    return {_backbone(model) for model in pinned if pins[model.identity].precision == "float32"}


def _choose(
    models: list[Model], rows: pa.Table, store: str, settings: ScoringSettings
) -> dict[str, Pin]:
    if not models or not len(rows):
        return {}
    asked = (settings.precision, settings.runtime)
    runtime = hardware.choose_runtime(settings.runtime)
    if settings.precision != "auto":
        return {m.identity: Pin(asked=asked, precision=asked[0], runtime=runtime) for m in models}
    if not (fast := hardware.faster_precision(runtime)):
        return {model.identity: Pin(asked=asked) for model in models}
    sample = _sample(models, rows)
    rivals = [(model.run_as("float32", runtime), model.run_as(fast, runtime)) for model in models]
    tried = [pair for pair in rivals if _trial_pays(*pair, rows, sample, store)]
    pins = {model.identity: Pin(asked=asked, photographs=len(rows)) for model in models}
    for identity, errors in _trial(tried, sample, store, settings).items():
        del pins[identity]
        if len(errors):  # with nothing to try it on, the choice stays open
            pins[identity] = Pin(
                asked=asked,
                precision=fast if is_close(errors) else "float32",
                runtime=runtime if is_close(errors) else "auto",
                photographs=len(errors),
                mean_error=float(errors.mean()),
                tail_error=float(np.percentile(errors, 99)),
            )
    return pins


def _trial_pays(exact: Model, fast: Model, rows: pa.Table, sample: pa.Table, store: str) -> bool:
    """Return whether a trial and 16 bits would take less time than float32 alone.

    They do not for a few hundred photographs, nor where training has stored most in float32.
    """
    assert exact.encoder and fast.encoder
    if len(sample) < FEWEST_TRIED or fast.encoder == exact.encoder:
        return False
    in_trial = count_lacking(store, exact.encoder, sample["image_id"])
    in_16_bits = count_lacking(store, fast.encoder, rows["image_id"])
    return in_trial + in_16_bits / SPEED_UP <= count_lacking(store, exact.encoder, rows["image_id"])


def _sample(models: list[Model], rows: pa.Table) -> pa.Table:
    """Return photographs that the models can score, drawn without regard to the rows' order."""
    lacking = np.zeros(len(rows), np.int16)
    for model in models:
        lacking += ~model.predictor.encode(rows).complete
    names = (name for piece in rows.to_batches(1 << 16) for name in piece["image_id"].to_pylist())
    draw = np.fromiter((zlib.crc32(name.encode()) for name in names), np.uint32)
    return rows.take(np.lexsort((draw, lacking))[:SAMPLE])


def _trial(
    rivals: list[tuple[Model, Model]], sample: pa.Table, store: str, settings: ScoringSettings
) -> dict[str, np.ndarray]:
    """Return each model's absolute differences between the precisions. Both go into the store."""
    if not rivals:
        return {}
    encoders = [model.encoder for pair in rivals for model in pair if model.encoder]
    encoded = encode_photographs(
        sample, encoders, store, settings, description="Trying 16 bits", is_sample=True
    )
    (placed,) = encoded.partitions(sample)
    partition, errors = Partition(placed, store), {}
    for exact, fast in rivals:
        scores = exact.score(partition).summary.score
        try:
            moved = np.abs(scores - fast.score(partition).summary.score)
        except NotNumbers:  # float16 has overflowed
            moved = np.ones(len(scores))
        errors[exact.identity] = moved[~np.isnan(scores)]
    return errors
