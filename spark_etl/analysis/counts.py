"""Who is in the samples: the `samples` table, and the counts among the analysis's facts."""

from dataclasses import dataclass, field
from typing import Any

from cvd_core.outputs.analysis_facts import SampleFacts
from cvd_core.results import ALL, KEY
from spark_etl.analysis.sample import Sample, count_people
from spark_etl.analysis.statistics.survival import COMPETING, EVENT


@dataclass
class Counts:
    samples: list[SampleFacts] = field(default_factory=list)
    table: list[dict[str, Any]] = field(default_factory=list)

    def add_sample(self, sample: Sample, *, balanced: bool = False) -> None:
        facts = SampleFacts(
            cohort=sample.cohort,
            split=sample.split,
            outcome=sample.outcome,
            rows=len(sample.person),
            people=count_people(sample.person),
            labelled=int(sample.is_labelled.sum()),
            cases=int((sample.label == 1).sum()),
            followed=int(sample.is_followed.sum()),
            events=int((sample.status == EVENT).sum()),
            competing=int((sample.status == COMPETING).sum()),
            balanced=balanced,
        )
        self.samples.append(facts)

    def add_model(self, sample: Sample, model: str, **photographs: int) -> None:
        """Count what is left of a sample for one model, beside what became of its `photographs`."""
        key = (sample.cohort, sample.split, model, ALL, sample.outcome)
        scored = sample.scores[model].scored
        self.table.append(
            dict(zip(KEY, key, strict=True))
            | dict.fromkeys(("seen_in_training", "copies", "no_outcome"), 0)
            | {"analysed": int(scored.sum()), "people": count_people(sample.person[scored])}
            | photographs
        )
