"""The samples of a study: who is evaluated, in what unit, and with which models."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import risk_equations, splits
from cvd_core.results import ALL, KEY, MERGED_PCE_CATEGORIES
from cvd_core.settings.analysis import AnalysisSettings
from spark_etl.analysis.assembly import (
    numbers,
    one_row_a_person,
    person_numbers,
    photograph_sample,
)
from spark_etl.analysis.leaks import Leaks
from spark_etl.analysis.sample import MISSING, Sample, Score, count_people, merged_pce_category

_LATENT_PREFIX = "label_latent_"
_TRAINED_HERE = "not evaluated: the model may have been trained or pretrained on these people"
_BALANCED = "the split was balanced, so it has no natural prevalence to correct to"


@dataclass(frozen=True)
class ScoredCohort:
    """Photographs sorted by person, date and image, and each model's scores for them."""

    name: str
    rows: pa.Table
    scores: dict[str, Score]


def eligible(rows: pa.Table) -> np.ndarray:
    """Excluded photographs have neither a label nor follow-up."""
    return pc.or_(rows["label"].is_valid(), rows["time_years"].is_valid()).to_numpy()


def _in_split(rows: pa.Table, split: str) -> np.ndarray:
    return pc.equal(rows["split"], split).fill_null(False).to_numpy()


def analysed_rows(rows: pa.Table, split: str, settings: AnalysisSettings, seed: int) -> np.ndarray:
    """The numbers of the rows that stand for a split. They are the same for every model."""
    index = np.flatnonzero(_in_split(rows, split) & eligible(rows))
    if settings.unit != "photograph":
        person = person_numbers(rows["person_id"].take(index))
        day = numbers(rows["photo_date"].take(index).cast(pa.int32()).fill_null(2**31 - 1))
        index = index[day == day[np.unique(person, return_index=True)[1]][person]]
    if settings.balance_internal and split == splits.INTERNAL:
        key = (
            rows["person_id" if settings.unit != "photograph" else "image_id"]
            .take(index)
            .to_numpy()
        )
        draw = splits.uniform(key, seed, "internal controls")
        case = numbers(rows["label"].take(index)) == 1
        kept = np.unique(draw[~case])[: len(np.unique(draw[case]))]
        index = index[case | np.isin(draw, kept)]
    return index


def _judged(score: Score, index: np.ndarray, seen: np.ndarray) -> Score:
    """The scores of these rows, less those of people whom the model has seen."""

    def rows_of(values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else np.where(seen, np.nan, values)[index]

    return replace(
        score,
        values=np.where(seen, np.nan, score.values)[index],
        corrected=rows_of(score.corrected),
        sd=rows_of(score.sd),
        confident=None if score.confident is None else (score.confident & ~seen)[index],
        why_absent=_TRAINED_HERE if len(index) and seen[index].all() else score.why_absent,
    )


def _sample(
    cohort: ScoredCohort,
    split: str,
    leaks: Mapping[str, Leaks],
    settings: AnalysisSettings,
    seed: int,
) -> Sample:
    index = analysed_rows(cohort.rows, split, settings, seed)
    scores = {model: _judged(s, index, leaks[model].seen) for model, s in cohort.scores.items()}
    if settings.balance_internal and split == splits.INTERNAL:
        scores = {
            m: replace(s, corrected=None, why_uncorrected=_BALANCED) for m, s in scores.items()
        }
    sample = photograph_sample(cohort.name, split, cohort.rows.take(index), scores, settings)
    return one_row_a_person(sample) if settings.unit != "photograph" else sample


def _with_pce_categories(sample: Sample) -> Sample:
    if "pce" not in sample.scores or not sample.scores["pce"].is_equation:
        return sample
    category = risk_equations.pce_category(
        pd.Series(sample.scores["pce"].values)
    ).cat.codes.to_numpy()
    merged = merged_pce_category(category)
    within = {
        f"pce={name}": np.flatnonzero(merged == i) for i, name in enumerate(MERGED_PCE_CATEGORIES)
    }
    subgroups = sample.subgroups | {name: rows for name, rows in within.items() if len(rows)}
    return replace(sample, pce_category=category, subgroups=subgroups)


def evaluated_splits(rows: pa.Table) -> list[str]:
    return [split for split in (splits.INTERNAL, splits.EXTERNAL) if _in_split(rows, split).any()]


def samples_of(
    cohort: ScoredCohort,
    split: str,
    leaks: Mapping[str, Leaks],
    settings: AnalysisSettings,
    seed: int,
) -> Iterator[Sample]:
    """The split's sample, and then one for each latent period that the cohort has labels for."""
    yield _with_pce_categories(_sample(cohort, split, leaks, settings, seed))
    rows = cohort.rows
    for column in rows.column_names:
        if column.startswith(_LATENT_PREFIX) and rows[column].null_count < len(rows):
            unfollowed = pa.nulls(len(rows), pa.int8())
            relabelled = pa.table(
                {name: rows[name] for name in ("person_id", "image_id", "photo_date", "split")}
                | {"label": rows[column], "time_years": unfollowed, "event": unfollowed}
            )
            sample = _sample(replace(cohort, rows=relabelled), split, leaks, settings, seed)
            yield replace(sample, relabelled=f"latent_months={column.removeprefix(_LATENT_PREFIX)}")


def fate_of_photographs(
    cohort: ScoredCohort, split: str, model: str, leaks: Leaks
) -> dict[str, int]:
    here = _in_split(cohort.rows, split) & eligible(cohort.rows)
    return {
        "photographs": int(here.sum()),
        "unscored": int((here & ~leaks.seen & np.isnan(cohort.scores[model].values)).sum()),
        "seen_in_training": int((here & leaks.seen & ~leaks.copies).sum()),
        "copies": int((here & leaks.copies).sum()),
    }


def sample_sizes(sample: Sample, model: str) -> dict[str, object]:
    usable = (sample.label != MISSING) | ~np.isnan(sample.time)
    analysed = usable & ~np.isnan(sample.scores[model].values)
    return dict(zip(KEY, (sample.cohort, sample.split, model, ALL, "cvd"), strict=True)) | {
        "photographs": len(usable),
        "no_outcome": int((~usable).sum()),
        "unscored": int((usable & ~analysed).sum()),
        "seen_in_training": 0,
        "copies": 0,
        "analysed": int(analysed.sum()),
        "people": count_people(sample.person[analysed]),
    }
