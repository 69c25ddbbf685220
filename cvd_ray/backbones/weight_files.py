"""Pretrained weights as they are published: safetensors, PyTorch and Keras files."""

import argparse
import json
import pickle
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self, TypeVar

import numpy as np
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open

from cvd_core import progress, storage
from cvd_core.errors import InputError
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.settings.backbones import HUB_PREFIX, BackboneSettings
from cvd_ray.backbones.interface import SPEC_KEY

Shape = tuple[int, ...]
Form = TypeVar("Form", bound=BaseModel)

_HUB_FILE = "model.safetensors"
# Where training scripts keep the network in a checkpoint. A DINO teacher is the one to use.
_CHECKPOINT_KEYS = ("teacher", "model", "state_dict")


@dataclass(frozen=True)
class WeightFile:
    init: str
    """The value of `init`, for messages."""
    path: Path
    shapes: dict[str, Shape]
    read: Callable[[str], np.ndarray]
    metadata: dict[str, str] = field(default_factory=dict)

    @property
    def spec(self) -> BackboneSpec | None:
        """The backbone that cvd saved these weights from, if it did."""
        saved = self.metadata.get(SPEC_KEY)
        return BackboneSpec.model_validate_json(saved) if saved else None

    def renamed(self, names: Mapping[str, str]) -> Self:
        """The weights that are values of `names`, under its keys."""
        shapes = {new: self.shapes[old] for new, old in names.items()}
        return replace(self, shapes=shapes, read=lambda name: self.read(names[name]))

    def beside(self, name: str, form: type[Form]) -> Form:
        """A JSON file of the same repository or folder; the form's defaults if there is none."""
        if self.init.startswith(HUB_PREFIX):
            location = _from_hub(self.init.removeprefix(HUB_PREFIX), name)
        else:
            location = storage.join(storage.parent(self.init), name)
        if not (location and storage.exists(location)):
            return form()
        try:
            return form.model_validate(json.loads(storage.read_bytes(location)))
        except ValueError as error:
            keys = error.errors()[0]["loc"] if isinstance(error, ValidationError) else ()
            fault = f"has an impossible {keys[0]}" if keys else "is not a JSON object"
            raise InputError(f"training.init: {location} {fault}.") from None

    def require(self, wanted: Mapping[str, Shape], title: str) -> None:
        """Refuse the file unless it has each of these weights, in this shape."""
        faults = [
            f"{name} has shape {list(self.shapes[name])} instead of {list(shape)}"
            if name in self.shapes
            else f"{name} is missing"
            for name, shape in wanted.items()
            if self.shapes.get(name) != shape
        ]
        if faults:
            more = f", and {len(faults) - 3} more are wrong" if len(faults) > 3 else ""
            raise self.misfit(title, "; ".join(faults[:3]) + more)

    def misfit(self, title: str, cause: str) -> InputError:
        return InputError(
            f"training.init: {self.init} does not hold the weights of a {title}: {cause}."
        )


@contextmanager
def open_weights(settings: BackboneSettings) -> Iterator[WeightFile]:
    """The file that `init` stands for. Only its list of weights is read until more is asked for."""
    location = _locate(settings)
    with storage.local_copy(location) as path, ExitStack() as opened:
        reader = {".h5": _keras, ".pth": _pytorch, ".pt": _pytorch}.get(path.suffix.lower())
        try:
            file = (reader or _safetensors)(settings.init, path, opened)
        except (SafetensorError, OSError, RuntimeError, EOFError):
            raise InputError(
                f"training.init: {settings.init} is damaged, or is not a {path.suffix} file. "
                "A download that broke off or needed a login leaves such a file."
            ) from None
        yield file


def _locate(settings: BackboneSettings) -> str:
    if settings.init_file:
        if not storage.exists(settings.init_file):
            raise InputError(f"training.init: there is no file at {settings.init_file}.")
        return settings.init_file
    by_hand = f"download its {_HUB_FILE} elsewhere and set init to that file"
    if settings.init == "imagenet":
        repository = f"timm/{settings.backbone}.tv_in1k"
        if isinstance(cached := _in_cache(repository, _HUB_FILE), str):
            return cached
        raise InputError(
            f"training.init: {repository} is not in this machine's Hugging Face cache. "
            f'Set init = "{HUB_PREFIX}{repository}" to fetch it, or {by_hand}.'
        )
    repository = settings.init.removeprefix(HUB_PREFIX)
    if location := _from_hub(repository, _HUB_FILE):
        return location
    raise InputError(
        f"training.init: {repository} has no {_HUB_FILE}. Download its weights and set init to "
        "that file."
    )


def _in_cache(repository: str, name: str) -> object:
    """A path; None if the file has not been fetched; anything else if it is known not to exist."""
    import huggingface_hub
    from huggingface_hub.errors import HFValidationError

    with suppress(HFValidationError):  # the download then reports the name
        return huggingface_hub.try_to_load_from_cache(repository, name)
    return None


def _from_hub(repository: str, name: str) -> str | None:
    """The path of a repository's file, or None if the repository has no such file."""
    import huggingface_hub
    from huggingface_hub.errors import RemoteEntryNotFoundError

    if (cached := _in_cache(repository, name)) is not None:
        return cached if isinstance(cached, str) else None
    try:
        with progress.task(f"Downloading {name} of {repository} from Hugging Face"):
            return huggingface_hub.hf_hub_download(repository, name)
    except RemoteEntryNotFoundError:
        return None
    except Exception as error:  # its HTTP and Xet clients' own errors pass through it
        raise InputError(
            f"training.init: could not fetch {repository} ({name}: {type(error).__name__}). Check "
            f"the name, or download the repository elsewhere and set init to its {_HUB_FILE}."
        ) from None


def _safetensors(init: str, path: Path, opened: ExitStack) -> WeightFile:
    file = opened.enter_context(safe_open(path, "numpy"))
    shapes = {name: tuple(file.get_slice(name).get_shape()) for name in file.offset_keys()}

    def read(name: str) -> np.ndarray:
        import ml_dtypes  # noqa: F401  Teaches NumPy bfloat16.

        return file.get_tensor(name).astype(np.float32)

    return WeightFile(init, path, shapes, read, file.metadata() or {})


def _keras(init: str, path: Path, opened: ExitStack) -> WeightFile:
    import h5py

    file, names = opened.enter_context(h5py.File(path)), list[str]()
    file.visit(names.append)
    shapes = {name: file[name].shape for name in names if isinstance(file[name], h5py.Dataset)}
    return WeightFile(init, path, shapes, lambda name: file[name][()])


def _pytorch(init: str, path: Path, opened: ExitStack) -> WeightFile:
    try:
        import torch
    except ImportError:
        raise InputError(
            f"training.init: reading {init} needs PyTorch (pip install torch). Or convert it to "
            "safetensors on a machine that has PyTorch, as docs/backbones.md shows."
        ) from None
    try:
        # RETFound's checkpoints keep their command line, which is plain data.
        with torch.serialization.safe_globals([argparse.Namespace]):
            state = torch.load(path, "cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except pickle.UnpicklingError as error:
        needed = re.search(r"GLOBAL ([\w.]+)", str(error))
        cause = f"holds a {needed[1]}, whose loading would run code" if needed else "is damaged"
        raise InputError(f"training.init: {init} {cause}. cvd reads only tensors.") from None
    state = state if isinstance(state, dict) else {}
    state = next((state[k] for k in _CHECKPOINT_KEYS if isinstance(state.get(k), dict)), state)
    shapes = {str(name): tuple(t.shape) for name, t in state.items() if torch.is_tensor(t)}
    return WeightFile(init, path, shapes, lambda name: state[name].detach().float().numpy())
