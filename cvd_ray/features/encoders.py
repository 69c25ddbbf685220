"""What the pipeline makes of a photograph: a backbone's features, or a crop to train on."""

from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import safetensors.numpy

from cvd_core import __version__, progress, storage
from cvd_core.outputs.backbone_spec import BackboneSpec
from cvd_core.outputs.model_folder import WEIGHTS, files_folder
from cvd_core.outputs.model_index import ModelIndex
from cvd_core.provenance import fingerprint
from cvd_core.study import Study
from cvd_ray import backbones
from cvd_ray.environment import load_tensorflow
from cvd_ray.photographs.version import CROPS_VERSION

EXPORT = ("backbone.xml", "backbone.bin")
_FINGERPRINT = "fingerprint.txt"
# A backbone's time grows with its weights and its pixels, by about this for DenseNets and ViTs.
_SECONDS_A_BYTE_AND_PIXEL = 1.3e-14


@dataclass(frozen=True)
class Encoder:
    """A backbone, and how it is run."""

    folder: str
    """Holds the export for OpenVINO, and the weights for TensorFlow."""
    fingerprint: str
    spec: BackboneSpec = field(compare=False)
    precision: str = "float32"
    runtime: str = "auto"

    @classmethod
    def of(cls, model: str, index: ModelIndex) -> Self:
        """Return the encoder of a model folder."""
        if not (index.backbone and index.backbone_fingerprint):
            raise ValueError("This model does not read photographs.")
        return cls(files_folder(model, index), index.backbone_fingerprint, index.backbone)

    @property
    def image_size(self) -> int:
        return self.spec.image_size

    @property
    def width(self) -> int:
        return backbones.feature_count(self.spec)

    @property
    def name(self) -> str:
        """Equal for encoders whose features can stand in for each other."""
        # The runtimes agree in float32, but round 16-bit numbers in different places.
        rounding = self.precision + ("" if self.precision == "float32" else f"-{self.runtime}")
        return f"{self.fingerprint}-{CROPS_VERSION}-{rounding}"

    def core_seconds(self) -> float:
        """Return roughly how long one core takes over one crop."""
        weights = storage.stat(storage.join(self.folder, "backbone.bin"))
        return _SECONDS_A_BYTE_AND_PIXEL * (weights.size if weights else 0) * self.image_size**2

    def run_as(self, precision: str, runtime: str) -> Self:
        """Return the encoder with these choices, but on OpenVINO if only that can run it."""
        if runtime == "tensorflow" and not backbones.has_keras_model(self.spec):
            return replace(self, precision="float32", runtime="openvino")
        return replace(self, precision=precision, runtime=runtime)

    def weights(self) -> bytes:
        """Return a safetensors file that holds the backbone's weights."""
        return storage.read_bytes(storage.join(self.folder, WEIGHTS))

    def files(self) -> dict[str, bytes]:
        """Return the export, as a model folder holds it."""
        return {name: storage.read_bytes(storage.join(self.folder, name)) for name in EXPORT}

    def backbone(self) -> backbones.Backbone:
        """Return the backbone itself, which loads TensorFlow."""
        built = backbones.build(self.spec)
        built.assign(safetensors.numpy.load(self.weights()))
        return built


@dataclass(frozen=True)
class Cropper:
    """Stores the crops themselves, one small file each that any worker can fetch."""

    image_size: int
    runtime: ClassVar[None] = None

    @property
    def name(self) -> str:
        return f"crops-{CROPS_VERSION}-{self.image_size}"


def starting_encoder(study: Study, weights: str | None = None) -> Encoder:
    """Return the backbone that [training] starts with, exporting it the first time.

    `weights` is a safetensors file that replaces `init`'s, such as the autoencoder's.
    """
    settings = study.training
    seed = None if settings.is_pretrained else study.seed
    given = weights and storage.stat(weights)
    start = fingerprint([backbones.start_fingerprint(settings), seed, given, __version__])
    folder = study.layout.work("backbones", start)
    if not storage.exists(storage.join(folder, _FINGERPRINT)):
        with progress.task("Exporting the backbone"):
            _export(study, weights, folder)
        _delete_all_but(folder)
    digest = storage.read_bytes(storage.join(folder, _FINGERPRINT)).decode()
    return Encoder(folder, digest, backbones.describe(settings))


def _export(study: Study, weights: str | None, folder: str) -> None:
    if study.training.can_fine_tune:
        load_tensorflow()
    backbone = backbones.build_start(study.training, study.seed)
    if weights:
        backbone.assign(safetensors.numpy.load(storage.read_bytes(weights)))
    files = backbone.files()
    files[WEIGHTS] = safetensors.numpy.save(backbone.weights(), backbone.metadata())
    files[_FINGERPRINT] = backbone.fingerprint().encode()  # last, as it says that all is there
    for name, content in files.items():
        storage.write_bytes(storage.join(folder, name), content)


def _delete_all_but(folder: str) -> None:
    for other in set(map(storage.parent, storage.list_locations(storage.parent(folder)))) - {
        folder
    }:
        storage.delete_folder(other)
