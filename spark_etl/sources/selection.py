"""What a study wants from the records: its definitions and its variables, each with a number."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self, TypeVar

from cvd_core.clinical.definitions import Definition
from cvd_core.clinical.variables import Variable, variables_of
from cvd_core.errors import InputError, suggestion
from cvd_core.study import Study
from cvd_core.tables import COHORT

RETINAL_DISEASE = "retinal_disease"
Setting = TypeVar("Setting")


@dataclass(frozen=True)
class Selection:
    outcomes: list[str]
    inputs: list[str]
    """The definitions that models take as inputs."""
    definitions: dict[str, Definition]
    """Those, retinal disease, and the definitions of variables such as diabetes."""
    variables: dict[str, Variable]
    """Those that are read from dated records, with one for each of `inputs`."""
    required: set[str]
    """The variables that have a column even if the records do not hold them."""
    needed: set[str]
    """The variables that the study uses. A fault in another's column only loses that variable."""
    primary_only: bool

    @classmethod
    def of(cls, study: Study) -> Self:
        known, inputs = variables_of(study.variables), study.input_definitions
        variables = {
            name: each for name, each in known.items() if each.source in ("reading", "history")
        }
        histories = [name for name, each in variables.items() if each.source == "history"]
        names = dict.fromkeys([*study.outcomes, *inputs, RETINAL_DISEASE, *histories])
        definitions = {name: found for name in names if (found := study.definitions.resolve(name))}
        for name in inputs:
            variables[name] = Variable(definitions[name].title, "binary", "history")
        tested = [each.column for cohort in study.cohorts.values() for each in cohort.filters]
        required = {*COHORT.names, *study.variables, *inputs}
        needed = {*required, *study.input_columns, *tested}
        needed |= {*study.analysis.subgroups, *study.analysis.adjust_for}
        needed |= {part for name in needed & known.keys() for part in known[name].derived_from}
        primary_only = study.definitions.position == "primary"
        return cls(study.outcomes, inputs, definitions, variables, required, needed, primary_only)

    @cached_property
    def numbers(self) -> dict[str, int]:
        """A definition and a variable of the same name have the same number."""
        return {name: number for number, name in enumerate(self.definitions | self.variables)}

    @property
    def columns(self) -> dict[str, str]:
        """Each variable's column in Spark."""
        return {name: f"value_{self.numbers[name]}" for name in self.variables}

    @property
    def asked(self) -> dict[str, Definition]:
        """The outcomes and inputs: the definitions for which an export must have a source."""
        return {name: self.definitions[name] for name in (*self.outcomes, *self.inputs)}

    @property
    def readings(self) -> dict[str, Variable]:
        return {name: each for name, each in self.variables.items() if each.source == "reading"}

    @property
    def histories(self) -> list[str]:
        return [name for name, each in self.variables.items() if each.source == "history"]

    @property
    def has_procedures(self) -> bool:
        return any(each.codes.opcs4 for each in self.definitions.values())

    def by_variable(self, given: Mapping[str, Setting], key: str) -> dict[str, Setting]:
        """A table of the study file, with the variables' names in place of their short ones."""
        names = {
            spelling: name
            for name, variable in self.readings.items()
            for spelling in (variable.short_name or name, name)
        }
        for spelling in given.keys() - names.keys():
            raise InputError(
                f"{key}: '{spelling}' is neither built in nor declared as [variables.{spelling}]. "
                + suggestion(spelling, list(names))
            )
        return {names[spelling]: value for spelling, value in given.items()}
