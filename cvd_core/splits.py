"""Seeded choices that depend on nothing but a key, so that new rows never move old ones."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

DEVELOPMENT = "development"
INTERNAL = "internal"
EXTERNAL = "external"


def uniform(keys: Iterable[str], seed: int, purpose: str) -> NDArray[np.float64]:
    """A number in [0, 1) for each key: the first 53 bits of SHA-256 of `purpose:seed:key`.

    Different purposes give independent numbers, so that sampling does not echo the split.
    """
    digests = b"".join(
        hashlib.sha256(f"{purpose}:{seed}:{key}".encode()).digest()[:8] for key in keys
    )
    return (np.frombuffer(digests, ">u8") >> np.uint64(11)) / 2.0**53


def is_internal(person_ids: Iterable[str], seed: int, fraction: float) -> NDArray[np.bool_]:
    """Whether each person of a development cohort is among the `fraction` that is held out."""
    return uniform(person_ids, seed, "split") < fraction


def stratified_folds(draws: NDArray[np.float64], strata: NDArray, folds: int) -> NDArray[np.int64]:
    """A fold from 1 to `folds` for each person, given their `uniform` draws.

    People are dealt out stratum after stratum, so no two folds differ by more than one person in
    any stratum. Unequal shares of cases would bias an estimate that pools the folds downwards.
    """
    dealt = np.empty(len(draws), np.int64)
    dealt[np.lexsort((draws, strata))] = np.arange(len(draws)) % folds + 1
    return dealt
