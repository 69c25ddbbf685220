"""A frozen backbone's features, from the same store that scoring fills and reads."""

import numpy as np
import pandas as pd
import pyarrow as pa

from cvd_core import progress, storage
from cvd_core.outputs.model_folder import Architecture, files_folder
from cvd_core.outputs.provenance import fingerprint
from cvd_core.study import Study
from cvd_ray.features.encoding import Encoded, encode_photographs
from cvd_ray.features.store import Encoder
from cvd_ray.networks.definition import Network
from cvd_ray.networks.saving import save_network
from cvd_ray.scoring.stage import feature_store
from cvd_ray.training.start import read_start


class FrozenFeatures:
    def __init__(self, study: Study, start: str | None, rows: pd.DataFrame, folder: str) -> None:
        self._study, self._rows, self._folder = study, rows, folder
        self._encoded: list[tuple[pd.Index, Encoded]] = []
        self._usable = pd.Index([])
        settings, model = study.training, storage.join(folder, "backbone")
        with progress.task("Exporting the frozen backbone"):
            bare = Architecture(backbone=settings.backbone, image_size=settings.image_size)
            network = Network(bare, study.seed)
            if start:
                read_start(start).apply(network.backbone)
            index = save_network(network, model, "backbone")
        self._width = network.head.input_widths["features"]
        self._encoder = Encoder.of(model, index)
        exported = [name for name in index.files if name.startswith("backbone.")]
        self.export = {name: storage.join(files_folder(model, index), name) for name in exported}

    def examine(self, wanted: pd.Index) -> pd.Series:
        """Encode these rows' photographs. Returns content hashes, empty where unusable."""
        hashes = []
        for cohort, rows in self._rows.loc[wanted].groupby("cohort"):
            encoded = encode_photographs(
                pa.Table.from_pandas(rows[["image_id", "image_uri"]], preserve_index=False),
                [self._encoder],
                feature_store(self._study.layout, str(cohort)),
                self._study.scoring,
                is_sample=True,
            )
            self._encoded.append((rows.index, encoded))
            outcomes = encoded.outcomes.to_pandas().set_index(rows.index)
            hashes.append(outcomes["content_hash"].where(outcomes["status"] == "ok"))
        return pd.concat(hashes)

    def gather(self, hashes: pd.Series) -> str:
        """Stream the usable rows' features into one file, which workers map rather than load."""
        self._usable = hashes.dropna().index
        # Named for its content, so that an overlapping run can never swap in rows of its own.
        content = fingerprint([self._encoder.name, self._rows["file"][self._usable].tolist()])
        location = storage.join(self._folder, f"features-{content}.npy")
        with storage.publishing(location) as draft:
            shape = (len(self._usable), self._width)
            matrix = np.lib.format.open_memmap(draft, "w+", np.float32, shape)
            for rows, encoded in self._encoded:
                for numbers, features in encoded.batches(self._encoder):
                    matrix[self._usable.get_indexer(rows[numbers])] = features
            matrix.flush()
        return location

    def places(self, rows: pd.DataFrame) -> np.ndarray:
        """Where these rows lie in the gathered file."""
        return self._usable.get_indexer(rows.index)
