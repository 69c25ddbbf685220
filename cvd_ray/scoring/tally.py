"""Counting the scores as they stream past, and telling the user."""

from collections import Counter, defaultdict

import pyarrow as pa
import pyarrow.compute as pc

from cvd_core import progress
from cvd_ray.scoring.rows import IMPUTED

_OF_THE_PHOTOGRAPH = ["unreadable", "ungradable"]


class Tally:
    def __init__(self, models: list[str], grading_model: str | None) -> None:
        """`grading_model` is one whose rows tell what became of each photograph."""
        self.statuses: dict[str, Counter[str]] = {model: Counter() for model in models}
        self.imputed: dict[str, Counter[str]] = defaultdict(Counter)
        self._grading_model = grading_model
        self._reasons = Counter[str]()
        self._ungradable: list[pa.Array] = []

    def add(self, scores: pa.Table) -> None:
        for model, status, count in _counts(scores.select(["model", "status"])):
            self.statuses[model][status] += count
        filled = scores[IMPUTED.name].combine_chunks()
        models = scores["model"].take(pc.list_parent_indices(filled))
        for model, name, count in _counts(pa.table({"model": models, "input": filled.flatten()})):
            self.imputed[model][name] += count
        if self._grading_model:
            rejected = scores.select(["model", "status", "reason", "image_id"]).filter(
                (pc.field("model") == self._grading_model)
                & pc.field("status").isin(_OF_THE_PHOTOGRAPH)
            )
            self._reasons.update(rejected["reason"].to_pylist())
            ungradable = rejected.filter(pc.field("status") == "ungradable")
            self._ungradable += ungradable["image_id"].chunks

    def tell(self, cohort: pa.Table) -> None:
        for model, counts in self.statuses.items():
            listed = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
            progress.say(f"  {model}: {listed}")
        for reason, count in self._reasons.most_common():
            progress.say(f"  photographs not used: {count:,} ({reason})")
        rejected = pa.chunked_array(self._ungradable, pa.string())
        ungradable = pc.is_in(cohort["image_id"], rejected)
        for label, people in ((1, "cases"), (0, "controls")):
            among = ungradable.filter(pc.equal(cohort["label"], label))
            if len(among) and len(rejected):
                progress.say(f"  ungradable among {people}: {pc.mean(among).as_py():.1%}")


def _counts(pairs: pa.Table) -> list[tuple[str, str, int]]:
    groups = pairs.group_by(pairs.column_names, use_threads=False).aggregate([([], "count_all")])
    return list(zip(*groups.to_pydict().values(), strict=True))
