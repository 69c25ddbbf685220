"""Why one photograph has no score. Storage failures are not among these: they fail the run."""


class PhotographError(Exception):
    """A fault of the file's own content. The reason never names the file."""

    status: str

    @property
    def reason(self) -> str:
        return str(self)


class Unreadable(PhotographError):
    status = "unreadable"


class Ungradable(PhotographError):
    status = "ungradable"
