from functools import cache
from pathlib import Path

import pytest

from cvd_app.synthetic.export import write_export


@pytest.fixture(scope="session")
def export(tmp_path_factory):
    """The folder of an export in a format: two of each boundary history, and ordinary people."""

    @cache
    def write(format):
        folder = tmp_path_factory.mktemp(format)
        return Path(write_export(folder, format, 560, seed=3, images="empty")).parent

    return write
