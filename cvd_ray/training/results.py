"""What a finished job leaves: a model folder, or the scores of a fold."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from cvd_core import storage
from cvd_core.outputs import model_folder
from cvd_core.outputs.model_folder import LEARNING_CURVES, MODEL_CARD, StoredFile
from cvd_core.outputs.model_index import ModelIndex
from cvd_ray.networks import stored
from cvd_ray.networks.head import Head, Weights, scale_masks
from cvd_ray.networks.predictor import Predictor, Summary
from cvd_ray.training import curves
from cvd_ray.training.card import model_card
from cvd_ray.training.examples import Dataset, Examples, Part
from cvd_ray.training.jobs import SCORED, Job

_ROWS_AT_ONCE = 4096
_ROWS_WORTH_COMPILING = 8_000


@dataclass(frozen=True)
class Fitted:
    data: Dataset
    head: Weights
    encode: Callable[[Examples], np.ndarray | None]
    """Gives the features that this model's backbone makes of some examples."""
    phases: dict[str, curves.Curves] = field(default_factory=dict)
    facts: dict[str, object] = field(default_factory=dict)
    """Further fields of the index."""

    def index(self, passes: int) -> ModelIndex:
        """The index, with what its target takes from the people who were held out."""
        index, held_out = self.data.index.model_copy(update=self.facts), self.data.validation
        if training := self.phases.get("training"):
            epochs = {"epochs_run": curves.epochs_run(training)}
            epochs["epoch_kept"] = curves.best_epoch(training)
            index = index.model_copy(update={"counts": index.counts | epochs})
        if not index.target.needs_held_out_rows:
            return index
        scores = self.summary(index, held_out, passes).score
        return index.model_copy(
            update={"target": index.target.after_training(held_out.rows, scores)}
        )

    def summary(self, index: ModelIndex, part: Part, passes: int) -> Summary:
        """What scoring would make of these rows."""
        masks = scale_masks(stored.kept_units(index.head, index.seed)[:passes], index.head)
        predictor = Predictor.of(index, self.head, masks if index.head.dropout_units else None)
        sample = predictor.passes
        if index.head.dropout_units and len(part.rows) >= _ROWS_WORTH_COMPILING:
            from cvd_ray.networks.compiled import compiled_passes

            sample = partial(compiled_passes, Head.of(index), index.target, self.head, masks)
        pieces = [np.empty((len(Summary._fields), 0))]
        for first in range(0, len(part.rows), _ROWS_AT_ONCE):
            some = slice(first, first + _ROWS_AT_ONCE)
            examples = part.examples.take(some)
            scores = sample(self.encode(examples), examples.covariates)
            pieces.append(np.array(predictor.summarise(scores, part.rows.iloc[some])))
        return Summary(*np.hstack(pieces))


def is_finished(job: Job) -> bool:
    if job.fold:
        return storage.exists(job.destination)
    published = model_folder.find_index(job.destination)
    same = ("fingerprint", "external_cohorts", "twin_of")
    return all(published and getattr(published, key) == getattr(job.index, key) for key in same)


def publish_model(
    job: Job, fitted: Fitted, backbone: Mapping[str, bytes | StoredFile], passes: int
) -> None:
    index = fitted.index(passes)
    documents = {
        MODEL_CARD: model_card(index).encode(),
        LEARNING_CURVES: curves.as_csv(fitted.phases),
    }
    files = {**backbone, **stored.head_files(index, fitted.head)}
    model_folder.publish(job.destination, index, files, documents)


def write_fold(job: Job, fitted: Fitted, passes: int) -> None:
    """Store a `Summary` of the job's scored rows, in their order; NaN where an input is missing."""
    scored, places = fitted.data.scored, np.flatnonzero(job.roles == SCORED)
    summary = np.full((len(Summary._fields), len(places)), np.nan)
    complete = np.searchsorted(places, scored.rows.index)
    summary[:, complete] = fitted.summary(fitted.index(passes), scored, passes)
    file = io.BytesIO()
    np.save(file, summary)
    storage.write_bytes(job.destination, file.getvalue())


def read_fold(job: Job) -> Summary:
    return Summary(*np.load(io.BytesIO(storage.read_bytes(job.destination)), allow_pickle=False))
