"""An epoch's state, kept by Ray Train in the output folder."""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file

from cvd_ray.training.curves import Curves

_FILE = "state.safetensors"
_BEST = "best/"


@dataclass
class State:
    curves: Curves = field(default_factory=list)
    variables: dict[str, np.ndarray] = field(default_factory=dict)
    best: dict[str, np.ndarray] = field(default_factory=dict)
    """The weights to keep, if they are not the last: the best epoch's, or an average."""


def save_state(state: State, fingerprint: str) -> None:
    """Every worker must call this: reporting is a barrier."""
    import ray.train

    with tempfile.TemporaryDirectory(prefix="cvd-") as folder:
        checkpoint = None
        if ray.train.get_context().get_world_rank() == 0:
            best = {_BEST + name: value for name, value in state.best.items()}
            notes = {"fingerprint": fingerprint, "curves": json.dumps(state.curves)}
            save_file(state.variables | best, Path(folder, _FILE), notes)
            checkpoint = ray.train.Checkpoint.from_directory(folder)
        ray.train.report(state.curves[-1], checkpoint)


def saved_states() -> dict[str, State]:
    """The last checkpoint, if there is one, under the fingerprint of its rows and settings."""
    import ray.train

    checkpoint = ray.train.get_checkpoint()
    if checkpoint is None:
        return {}
    with checkpoint.as_directory() as folder, safe_open(Path(folder, _FILE), "numpy") as file:
        notes = file.metadata()
        arrays = {name: file.get_tensor(name) for name in file.offset_keys()}
    best = {n.removeprefix(_BEST): arrays.pop(n) for n in list(arrays) if n.startswith(_BEST)}
    return {notes["fingerprint"]: State(json.loads(notes["curves"]), arrays, best)}
