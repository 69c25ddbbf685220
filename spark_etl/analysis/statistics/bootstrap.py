"""The percentile bootstrap of AUROC, by unstratified resamples of people.

The scores are sorted once. A resample only says how often each person was drawn, so its AUROC is
one weighted pass over the sorted rows.
"""

import numpy as np

from spark_etl.analysis.statistics.discrimination import auroc_of_counts, class_counts, ranks
from spark_etl.analysis.statistics.inference import TOO_FEW_PEOPLE, Estimate

# People are drawn a block at a time: the counters stay in cache, and a draw takes 16 random bits.
_BLOCK = 2**16
# Small samples take many resamples a pass, to spread the cost of each NumPy call.
_CELLS_A_PASS = 2**17


def _draw(random: np.random.Generator, below: int, count: int) -> np.ndarray:
    if below == _BLOCK:
        return random.bit_generator.random_raw(count // 4 + 1).view(np.uint16)[:count]
    return random.integers(below, size=count)


def times_drawn(random: np.random.Generator, people: int, resamples: int) -> np.ndarray:
    """How often each person is drawn in each resample with replacement: [resamples, people]."""
    starts = np.arange(0, people, _BLOCK)
    sizes = np.minimum(_BLOCK, people - starts)
    quotas = random.multinomial(people, sizes / people, size=resamples)
    counts = np.empty((resamples, people), np.uint8)
    for start, size, quota in zip(starts, sizes, quotas.T, strict=True):
        drawn = _draw(random, size, quota.sum())
        if resamples > 1:
            drawn = drawn + np.repeat(np.arange(resamples) * size, quota)
        tally = np.bincount(drawn, minlength=resamples * size)
        counts[:, start : start + size] = tally.reshape(resamples, size)
    return counts


def resampled_aurocs(
    score: np.ndarray, case: np.ndarray, person: np.ndarray | None, resamples: int, seed: int
) -> np.ndarray:
    """The AUROC of each resample that has both classes. People are numbered with no gap."""
    order = np.argsort(score, kind="stable")
    score, case = score[order], case[order]
    person = np.arange(len(score)) if person is None else person[order]
    people = int(person.max()) + 1
    case_people, control_people = person[case], person[~case]
    below, not_above = (
        np.searchsorted(score[~case], score[case], side) for side in ("left", "right")
    )

    random = np.random.default_rng(seed)
    a_pass = min(resamples, max(1, _CELLS_A_PASS // len(score)))
    cumulative = np.zeros((a_pass, len(control_people) + 1), np.int32)
    wins, pairs = [], []
    for _ in range(0, resamples, a_pass):
        counts = times_drawn(random, people, a_pass)
        cumulative[:, 1:] = counts.take(control_people, axis=1)
        np.cumsum(cumulative, axis=1, dtype=np.int32, out=cumulative)
        weights = counts.take(case_people, axis=1).astype(np.int64)
        beaten = cumulative.take(below, axis=1) + cumulative.take(not_above, axis=1)
        wins.append((weights * beaten).sum(axis=1))
        pairs.append(2 * weights.sum(axis=1) * cumulative[:, -1])
    won, compared = np.concatenate(wins)[:resamples], np.concatenate(pairs)[:resamples]
    return won[compared > 0] / compared[compared > 0]


def bootstrap_auroc(
    score: np.ndarray, case: np.ndarray, person: np.ndarray | None, resamples: int, seed: int
) -> Estimate:
    value = auroc_of_counts(*class_counts(ranks(score), case))
    people = np.arange(len(score)) if person is None else person
    if any(np.ptp(people[in_class]) == 0 for in_class in (case, ~case)):
        return Estimate(value, note=TOO_FEW_PEOPLE)
    aurocs = resampled_aurocs(score, case, person, resamples, seed)
    low, high = np.quantile(aurocs, [0.025, 0.975]).tolist()
    note = "resamples with only one class were left out" if len(aurocs) < resamples else ""
    return Estimate(value, low, high, se=float(aurocs.std(ddof=1)), note=note)
