"""From the score of a model trained on balanced classes to a probability at natural prevalence."""

import numpy as np


def prior_corrected(score: np.ndarray, control_fraction: float) -> np.ndarray:
    """The probability before controls were undersampled to `control_fraction` for training."""
    return control_fraction * score / (control_fraction * score + 1 - score)
