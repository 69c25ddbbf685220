"""Writes report.html, with each of its figures and tables as files beside it."""

from collections.abc import Iterable

from cvd_app.report import evidence
from cvd_app.report.blocks import Figure, Section, Table, number_blocks
from cvd_app.report.pages import render_page
from cvd_core import progress, results, storage, tables
from cvd_core.outputs import freshness
from cvd_core.outputs.layout import Layout
from cvd_core.outputs.provenance import Provenance, fingerprint
from cvd_core.study import Study

_INDEX = "report.json"


def write_study_report(study: Study) -> str:
    """The report of a study that has been analysed. Returns its location."""
    return _write(study.layout, study.layout.analysis, study)


def write_scores_report(out: str) -> str:
    """The report of what `analyze_scores` left in `out`. Returns its location."""
    out = storage.resolve(out)
    return _write(Layout(out), out, None)


def _write(layout: Layout, analysis_folder: str, study: Study | None) -> str:
    analysis = freshness.stored(storage.join(analysis_folder, results.INDEX), "analyze")
    provenance = _provenance(analysis, evidence.source_files(study) if study else [])
    index = storage.join(layout.report_files, _INDEX)
    earlier = tables.read_provenance(index)
    if earlier and earlier.fingerprint == provenance.fingerprint and _is_whole(layout, earlier):
        progress.say("The report is up to date.")
        return layout.report

    with progress.task("Writing the report"):
        # Only now, because loading matplotlib is most of the cost of finding nothing to do.
        from cvd_app.report.contents import compose

        title, sections = compose(evidence.gather(analysis_folder, study))
        # A run that is killed must not leave the old index vouching for new files.
        if earlier:
            _publish_index(index, earlier.model_copy(update={"upstream": {}}))
        files = _publish(layout, title, sections, synthetic=analysis.synthetic)
        for name in set(earlier.facts["files"] if earlier else []) - set(files):
            storage.delete(storage.join(layout.report_files, storage.name(name)))
        _publish_index(index, provenance.with_facts(files=files))
    return layout.report


def _provenance(analysis: Provenance, sources: Iterable[str]) -> Provenance:
    contents = [storage.read_bytes(place).hex() for place in sources if storage.exists(place)]
    return Provenance(
        kind="report",
        upstream={"analysis": fingerprint(analysis.model_dump()), "others": fingerprint(contents)},
        synthetic=analysis.synthetic,
    )


def _publish_index(location: str, provenance: Provenance) -> None:
    storage.write_bytes(location, provenance.model_dump_json(indent=2).encode())


def _is_whole(layout: Layout, index: Provenance) -> bool:
    present = {storage.name(file.location) for file in storage.list_files(layout.report_files)}
    return storage.exists(layout.report) and present.issuperset(index.facts["files"])


def _publish(layout: Layout, title: str, sections: list[Section], *, synthetic: bool) -> list[str]:
    """Returns the names of the files beside the page."""
    from cvd_app.report.drawing import render

    pictures, files = {}, []
    saved = [b for section in sections for b in section.blocks if isinstance(b, Figure | Table)]
    for block in saved:
        stem = storage.join(layout.report_files, block.name)
        if isinstance(block, Figure):
            pictures[block.name] = picture = render(block.name, block.draw, synthetic=synthetic)
            storage.write_bytes(f"{stem}.svg", picture.svg)
            storage.write_bytes(f"{stem}.png", picture.png)
            files += [f"{block.name}.svg", f"{block.name}.png"]
        else:
            frame = block.to_frame()
            tables.write_csv(f"{stem}.csv", frame.assign(Data="synthetic") if synthetic else frame)
            files.append(f"{block.name}.csv")
    page = render_page(
        "report.html",
        title=title,
        synthetic=synthetic,
        sections=sections,
        pictures=pictures,
        numbers=number_blocks(saved),
        folder=storage.name(layout.report_files),
    )
    storage.write_bytes(layout.report, page)
    return files
