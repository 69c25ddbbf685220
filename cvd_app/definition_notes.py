"""What `cvd check` says of a study's definitions."""

from collections.abc import Iterator, Sequence
from itertools import chain

from cvd_core.clinical.codes import VOCABULARIES, CodeSet, code_range, covers
from cvd_core.clinical.definitions import Definition
from cvd_core.settings.definitions import Definitions

# Disorders of the choroid, retina, vitreous and optic disc, and diabetic eye disease.
_VISIBLE_IN_THE_FUNDUS = CodeSet(
    icd10=(*(f"E{kind:02}.3" for kind in range(8, 15)), "H30-H36", "H43", "H46-H47"),
    icd9=("250.5", "361-363", "377", "379.2"),
    opcs4=("C79-C85",),
)


def describe_definitions(definitions: Definitions, names: Sequence[str]) -> list[str]:
    """A line with the codes of each of these names that has a definition."""
    resolved = {name: definitions.resolve(name) for name in names}
    return [f"{name}: {_described(each)}" for name, each in resolved.items() if each]


def _described(definition: Definition) -> str:
    parts = {
        "": definition.codes,
        "Only an older event: ": definition.old_event,
        "Only as a cause of death: ": definition.death_codes,
        "Followed to: ": definition.endpoint,
    }
    sentences = [f"{opening}{codes}." for opening, codes in parts.items() if codes]
    return " ".join([*sentences, *["Any death."] * definition.any_death]) or "No codes."


def definition_notes(definitions: Definitions, outcomes: Sequence[str]) -> list[str]:
    """What may be unintended in the definitions that the study file gives."""
    notes = chain(
        _retinal_codes(definitions, outcomes),
        _unmarked_old_events(definitions, outcomes),
        _widened_lists(definitions),
    )
    return list(notes)


def _defined(definitions: Definitions, outcomes: Sequence[str]) -> dict[str, Definition]:
    resolved = {name: definitions.resolve(name) for name in outcomes}
    return {name: each for name, each in resolved.items() if each}


def _retinal_codes(definitions: Definitions, outcomes: Sequence[str]) -> Iterator[str]:
    for name, definition in _defined(definitions, outcomes).items():
        if visible := definition.codes.overlapping(_VISIBLE_IN_THE_FUNDUS):
            yield (
                f"{name} holds codes of retinal disease ({visible}). A photograph shows these "
                "directly, so a model can seem to predict the outcome by seeing them."
            )


def _unmarked_old_events(definitions: Definitions, outcomes: Sequence[str]) -> Iterator[str]:
    sequelae = CodeSet(icd10=("I25.2", "I69"), icd9=("412", "438"))
    for name, definition in _defined(definitions, outcomes).items():
        held = sequelae.overlapping(definition.codes)
        if name != "cvd" and held and held.overlapping(definition.old_event) != held:
            yield (
                f"{name} holds codes that only tell of an older event (among {held}), and takes "
                f"them for new events. List them under definitions.{name}.old_event too."
            )


def _widened_lists(definitions: Definitions) -> Iterator[str]:
    """A list that names children beside their parent was written for exact matching."""
    for name, table in definitions.declared.items():
        for vocabulary in table.files.keys() & VOCABULARIES.keys():
            entries = table.entries(vocabulary)
            outermost = getattr(CodeSet() | CodeSet(**{vocabulary: tuple(entries)}), vocabulary)
            children = [code_range(entry)[0] for entry in set(entries) - set(outermost)]
            if parents := [each for each in outermost if any(covers(each, c) for c in children)]:
                yield (
                    f"{name}: {', '.join(parents)} will match every code below them, "
                    "including any that the code list leaves out."
                )
