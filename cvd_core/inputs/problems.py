"""All that is wrong with a file, told in one message."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from cvd_core.errors import InputError, StorageError

_MOST_SHOWN = 20


class Problems:
    """Gathers the errors of its `collecting` blocks, and raises them as one when it ends."""

    def __init__(self, location: str) -> None:
        self.location = location
        self._errors: list[InputError] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, InputError) and not isinstance(error, StorageError):
            self._errors.append(error)
        elif error:
            return
        self.check()

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except StorageError:
            raise
        except InputError as error:
            self._errors.append(error)

    def check(self) -> None:
        """Raise the errors so far, if there are any."""
        errors, self._errors = self._errors, []
        messages = list(dict.fromkeys(map(str, errors)))
        if len(messages) == 1:
            raise errors[0]
        if messages:
            shown = [each.removeprefix(self.location).lstrip(",: ") for each in messages]
            lines = "".join(f"\n  {line}" for line in shown[:_MOST_SHOWN])
            raise InputError(f"{self.location} has {len(messages)} problems:{lines}") from None
