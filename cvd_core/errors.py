"""Failures that are told to the user in one message, without a traceback."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class CvdError(Exception):
    """A failure whose message says all that the user needs. Exit status 1."""


class InputError(CvdError):
    """The study file, an input or an argument is wrong. Exit status 2.

    Messages name files, columns and row numbers, never a person's values or a photograph's name.
    """


class AmbiguousDates(InputError):
    """No date of a column shows whether days or months come first."""


class StorageError(CvdError):
    """Storage failed. This says nothing about whether the file is sound."""


class StorageAccessError(StorageError, InputError):
    """The bucket or the credentials that the user gave are wrong."""


class PublishConflict(CvdError):
    """Another run published the same result first."""


def suggestion(word: str, known: list[str]) -> str:
    """A sentence that offers the nearest known word, or else all of them."""
    nearest = get_close_matches(word.lower(), known, n=1, cutoff=0.5)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(known)}."


@contextmanager
def noting_refusal(problems: list[str]) -> Iterator[None]:
    """Add a refusal to `problems`, so that the checks after it still run."""
    try:
        yield
    except InputError as error:
        problems.append(str(error))


def traceback_for_log(error: BaseException) -> str:
    """Where an error and its causes arose, without their messages, which may quote data."""
    chain: list[BaseException] = []
    cause: BaseException | None = error
    while cause is not None and cause not in chain:
        chain.append(cause)
        cause = cause.__cause__ or cause.__context__
    return "".join(
        f"Traceback:\n{''.join(traceback.format_tb(each.__traceback__))}{type(each).__name__}\n"
        for each in reversed(chain)
    )
