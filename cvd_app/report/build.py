"""Writes report.html, with each of its figures and tables as files beside it."""

from collections.abc import Iterable
from dataclasses import dataclass

from cvd_app.report.blocks import Figure, Section, labels, saved_blocks
from cvd_app.report.disclosure.tables import Disclosure
from cvd_app.report.evidence import gather
from cvd_app.report.pages import render_page
from cvd_app.report.study_record import source_files, wording_settings
from cvd_core import progress, results, storage, tables
from cvd_core.layout import Layout
from cvd_core.outputs import freshness
from cvd_core.provenance import Provenance, fingerprint
from cvd_core.study import Study

_INDEX = "report.json"


@dataclass(frozen=True)
class _Edition:
    """The protected report or the exact one."""

    name: str
    page: str
    folder: str
    exact: bool

    @property
    def index(self) -> str:
        return storage.join(self.folder, _INDEX)


def write_study_report(study: Study) -> str:
    """The location of the report of a study that has been analysed, written if need be."""
    return _write_editions(study.layout, study.layout.analysis, study, study.report.exact_counts)


def write_scores_report(out: str, *, exact_counts: bool = False) -> str:
    """The location of the report of what `analyze_scores` left in `out`, written if need be."""
    out = storage.resolve(out)
    return _write_editions(Layout(out), out, None, exact_counts)


def _write_editions(layout: Layout, analysis_folder: str, study: Study | None, exact: bool) -> str:
    analysis = freshness.stored(storage.join(analysis_folder, results.INDEX), "analyze")
    provenance = _provenance(analysis, study)
    editions = [
        _Edition("report", layout.report, layout.report_files, exact=False),
        _Edition("exact report", layout.exact_report, layout.exact_report_files, exact=True),
    ]
    if not exact:
        _remove(editions.pop())
    for edition in editions:
        _write(edition, provenance, analysis_folder, study)
    return layout.report


def _provenance(analysis: Provenance, study: Study | None) -> Provenance:
    sources = source_files(study) if study else []
    contents = [storage.read_bytes(place).hex() for place in sources if storage.exists(place)]
    return Provenance(
        kind="report",
        settings=wording_settings(study) if study else {},
        upstream={"analysis": fingerprint(analysis.model_dump()), "others": fingerprint(contents)},
        synthetic=analysis.synthetic,
    )


def _write(
    edition: _Edition, provenance: Provenance, analysis_folder: str, study: Study | None
) -> None:
    earlier = tables.read_provenance(edition.index)
    if earlier and earlier.fingerprint == provenance.fingerprint and _is_whole(edition, earlier):
        progress.say(f"The {edition.name} is up to date.")
        return
    with progress.task(f"Writing the {edition.name}"):
        # Only now, because loading matplotlib is most of the cost of finding nothing to do.
        from cvd_app.report.contents import compose

        stored = results.load_results(analysis_folder)
        title, sections = compose(gather(stored, study, Disclosure(edition.exact)))
        files, before = _file_names(sections), earlier.facts["files"] if earlier else []
        # A run that is killed must leave an index that lists every file and vouches for none.
        unfinished = provenance.model_copy(update={"upstream": {}})
        _publish_index(edition, unfinished.with_facts(files=[*files, *before]))
        _publish(edition, title, sections, synthetic=provenance.synthetic)
        _delete(edition, set(before) - set(files))
        _publish_index(edition, provenance.with_facts(files=files))


def _remove(edition: _Edition) -> None:
    """Delete what cvd wrote of an edition, and leave any file of the user's."""
    storage.delete(edition.page)
    if earlier := tables.read_provenance(edition.index):
        _delete(edition, [*earlier.facts["files"], _INDEX])
        if not storage.list_files(edition.folder):
            storage.delete_folder(edition.folder)


def _delete(edition: _Edition, files: Iterable[str]) -> None:
    for name in files:
        storage.delete(storage.join(edition.folder, storage.name(name)))


def _publish_index(edition: _Edition, provenance: Provenance) -> None:
    storage.write_bytes(edition.index, provenance.model_dump_json(indent=2).encode())


def _is_whole(edition: _Edition, index: Provenance) -> bool:
    present = {storage.name(file.location) for file in storage.list_files(edition.folder)}
    return storage.exists(edition.page) and present.issuperset(index.facts["files"])


def _file_names(sections: list[Section]) -> list[str]:
    from cvd_app.report.drawing import FORMATS

    return [
        f"{block.name}.{extension}"
        for block in saved_blocks(sections)
        for extension in (FORMATS if isinstance(block, Figure) else ["csv"])
    ]


def _publish(edition: _Edition, title: str, sections: list[Section], *, synthetic: bool) -> None:
    from cvd_app.report.drawing import render

    # Each file is marked, since it may travel alone.
    columns = {"Data": "synthetic"} if synthetic else {}
    columns |= {"Release": "not for release"} if edition.exact else {}
    stamps = ["Synthetic data"] * synthetic + ["Exact counts: not for release"] * edition.exact
    pictures = {}
    for block in saved_blocks(sections):
        stem = storage.join(edition.folder, block.name)
        if not isinstance(block, Figure):
            tables.write_csv(f"{stem}.csv", block.to_frame().assign(**columns))
        elif block.draw:
            pictures[block.name] = render(block.name, block.draw, ". ".join(stamps))
            for extension, content in pictures[block.name].files.items():
                storage.write_bytes(f"{stem}.{extension}", content)
    page = render_page(
        "report.html",
        title=title,
        synthetic=synthetic,
        exact=edition.exact,
        sections=sections,
        pictures=pictures,
        labels=labels(sections),
        folder=storage.name(edition.folder),
    )
    storage.write_bytes(edition.page, page)
