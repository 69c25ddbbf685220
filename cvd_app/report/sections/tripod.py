"""Where the report answers each item of TRIPOD+AI (Collins et al., BMJ 2024;385:e078378).

The items are paraphrased. Each lists the starts of the names of the tables and figures that bear on
it, and "Methods" or "Findings" for those sections.
"""

from typing import NamedTuple

from cvd_app.report.blocks import Row, Section, Table, labels
from cvd_app.report.evidence import Evidence

_MOST_POINTERS = 6


class Item(NamedTuple):
    number: str
    topic: str
    places: str = ""
    for_authors: str = ""
    """What remains even where the report has its part."""
    needs_study: bool = False
    """A table of scores says nothing of it."""


_PERFORMANCE = "auroc calibration horizon incremental-value added-value prediction-error outcomes"
_ITEMS = (
    Item("1", "A title that names the population, the outcome and the kind of study"),
    Item("2", "An abstract", "Findings", "Its text"),
    Item("3, 4", "The clinical setting, intended use, known inequalities and aims"),
    Item(
        "5",
        "Where the data came from, and when",
        "Methods",
        "Why these data; recruitment dates",
        True,
    ),
    Item(
        "6",
        "The setting, who was eligible, and any treatment",
        "Methods flow",
        "Centres; treatment",
        True,
    ),
    Item(
        "7",
        "How the data were prepared and checked",
        "Methods unscored",
        "Whether that differed between groups",
        True,
    ),
    Item(
        "8",
        "The outcome, its horizon and how it was found",
        "Methods codes",
        "Why it was chosen; blinding",
        True,
    ),
    Item(
        "9",
        "The predictors, and when they were measured",
        "Methods models",
        "Why they were chosen; the camera",
        True,
    ),
    Item("10", "Why the study is large enough", "analysed follow-up", "The justification"),
    Item("11", "What was done about missing values", "Methods missing imputed unscored analysed"),
    Item(
        "12a-c",
        "How the data were divided, and the models built and tuned",
        "Methods learning-curves",
        "Why these models and settings",
        True,
    ),
    Item("12d, 23b", "Differences between centres"),
    Item("12e", "The measures of performance, and how models were compared", "Methods"),
    Item("12f, 24", "Any updating of a model, and its results", "recalibration"),
    Item(
        "12g, 15",
        "What a prediction is, and how thresholds were set",
        "Methods threshold net-benefit",
        "Why these thresholds",
    ),
    Item("13", "Any treatment of class imbalance", "Methods", "", True),
    Item("14", "Fairness", "subgroups", "Its discussion"),
    Item(
        "16, 20c",
        "How development and evaluation data differ",
        "baseline",
        "Differences in setting",
    ),
    Item("17", "Ethical approval and consent"),
    Item(
        "18",
        "Funding, interests, protocol, registration, and access to data and code",
        "versions",
        "All but the software's versions",
    ),
    Item("19", "The involvement of patients and the public"),
    Item("20a", "The flow of participants, and their follow-up", "flow follow-up analysed"),
    Item("20b", "The participants' characteristics", "baseline missing"),
    Item("21", "The people and events in each analysis", "models analysed follow-up"),
    Item(
        "22", "The whole model, so that others can use it", "models", "Access to the model's folder"
    ),
    Item(
        "23a",
        "Performance, with intervals, overall and in subgroups",
        f"Findings {_PERFORMANCE} subgroups",
    ),
    Item("25-27", "Interpretation, limitations and use in care"),
)


def _pointers(item: Item, sections: list[Section]) -> list[str]:
    starts, titles = item.places.split(), {section.title for section in sections}
    found = [start for start in starts if start in titles]
    for start in starts:
        blocks = {key: label for key, label in labels(sections).items() if key[1].startswith(start)}
        # A figure's numbers are in the table of its name, where there is one.
        found += [
            label
            for (kind, name), label in blocks.items()
            if kind == "table" or ("table", name) not in blocks
        ][:2]
    return found[:_MOST_POINTERS]


def tripod(evidence: Evidence, sections: list[Section]) -> Section:
    """`sections` are those that come before it."""
    rows = []
    for item in _ITEMS:
        found = _pointers(item, sections) if evidence.study or not item.needs_study else []
        left = item.for_authors if found else "All, if it applies" if item.places else "All"
        rows.append(Row([item.number, item.topic, ", ".join(found), left]))
    table = Table(
        "tripod",
        "Where each item of TRIPOD+AI is answered",
        ["Item", "Topic", "In this report", "Left to the authors"],
        rows,
        "The topics are paraphrased from Collins et al., BMJ 2024;385:e078378. Submit the official "
        "checklist, not this guide to it.",
    )
    return Section("TRIPOD+AI", [table], "tripod")
