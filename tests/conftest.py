import os
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

import cvd_ray  # noqa: F401  Sets the variables that Ray and OpenVINO read on import.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if {"spark", "ray_cluster"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def _unavailable(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@pytest.fixture(scope="session")
def spark():
    from spark_etl.session import spark_session

    return spark_session()


@pytest.fixture(scope="session")
def ray_cluster():
    from cvd_ray.cluster import connect

    connect()


@pytest.fixture(scope="session")
def reference_data():
    folder = os.environ.get("CVD_REFERENCE_DATA")
    if not folder:
        _unavailable("CVD_REFERENCE_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def program():
    def find(name):
        return shutil.which(name) or _unavailable(f"{name} is not installed")

    return find
