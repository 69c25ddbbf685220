"""The ensemble's scores, for scoring and for cross-validation."""

import numpy as np

from cvd_core.targets import Prevalent
from cvd_ray.networks.predictor import Summary


def ensemble_mean(regression: Summary, network: Summary) -> Summary:
    """Return the two models' mean in every pass, which halves the network's interval."""
    ends = (network.score, network.low, network.high)
    score, low, high = ((regression.score + end) / 2 for end in ends)
    return Summary(
        score=score,
        low=low,
        high=high,
        sd=np.where(np.isnan(score), np.nan, network.sd / 2),
        confident=Prevalent().derived(score, low, high, {})["confident"],
        corrected_score=(regression.corrected_score + network.corrected_score) / 2,
        gap=np.full(len(score), np.nan),
    )
