"""Where each result lies below the output folder."""

from dataclasses import dataclass

from cvd_core.storage import join, list_locations, name, parent


@dataclass(frozen=True)
class Layout:
    root: str

    def cohort_folder(self, cohort: str) -> str:
        return join(self.root, "cohorts", cohort)

    def cohort(self, cohort: str) -> str:
        return join(self.cohort_folder(cohort), "cohort.parquet")

    def attrition(self, cohort: str) -> str:
        return join(self.cohort_folder(cohort), "attrition.csv")

    def model(self, model: str) -> str:
        return join(self.root, "models", model)

    def scores(self, cohort: str) -> str:
        return join(self.root, "scores", cohort, "scores.parquet")

    def cross_validation(self, cohort: str) -> str:
        """The out-of-fold scores of a development cohort."""
        return join(self.root, "scores", cohort, "cross-validation.parquet")

    def embeddings(self, cohort: str) -> str:
        return join(self.root, "embeddings", f"{cohort}.parquet")

    def person_tables(self, cohort: str) -> list[str]:
        """The tables with rows for a cohort's people, those made from the others first."""
        later = [self.embeddings(cohort), self.cross_validation(cohort), self.scores(cohort)]
        return [*later, self.cohort(cohort)]

    def stored_cohorts(self) -> list[str]:
        """The cohorts that have a table here, whether or not a study still names them."""
        files = list_locations(join(self.root, "cohorts"))
        return [name(parent(file)) for file in files if file == self.cohort(name(parent(file)))]

    def work(self, *parts: str) -> str:
        """Person-level intermediates, all safe to delete."""
        return join(self.root, "work", *parts)

    @property
    def analysis(self) -> str:
        return join(self.root, "analysis")

    @property
    def analysis_index(self) -> str:
        return join(self.analysis, "analysis.json")

    @property
    def estimates(self) -> str:
        return join(self.analysis, "estimates.csv")

    @property
    def explanations(self) -> str:
        return join(self.root, "explanations", "explanations.parquet")

    @property
    def importance(self) -> str:
        return join(self.root, "explanations", "importance.csv")

    @property
    def explanations_page(self) -> str:
        return join(self.root, "explanations.html")

    @property
    def report(self) -> str:
        return join(self.root, "report.html")

    @property
    def exact_report(self) -> str:
        return join(self.root, "report-exact.html")

    @property
    def exact_report_files(self) -> str:
        return join(self.root, "report-exact")

    @property
    def report_files(self) -> str:
        """The report's figures and tables, as separate files."""
        return join(self.root, "report")
