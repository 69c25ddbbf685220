import os
import shutil
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

import cvd_ray  # noqa: F401  Sets the variables that Ray and OpenVINO read on import.
from tests.servers import s3_server
from tests.spark_connect import spark_connect  # noqa: F401  A fixture.

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=50)
settings.load_profile("seeded")

_ENGINES = {"spark", "spark_connect", "ray_cluster", "s3_settings", "finished_study"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        # Tests that share an expensive fixture must run in the same process.
        shares_study = "finished_study" in item.fixturenames
        item.add_marker(pytest.mark.xdist_group("app" if shares_study else item.path.parent.name))
        if _ENGINES & set(item.fixturenames):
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


@pytest.fixture(scope="session")
def s3_settings(program, tmp_path_factory):
    with (
        s3_server(program("weed"), tmp_path_factory.mktemp("s3")) as variables,
        pytest.MonkeyPatch.context() as patch,
    ):
        for name, value in variables.items():
            patch.setenv(name, value)
        yield variables


@pytest.fixture(scope="session")
def new_s3_folder(s3_settings):
    import boto3

    boto3.client("s3").create_bucket(Bucket="tests")
    return lambda: f"s3://tests/{uuid.uuid4().hex}"


@pytest.fixture(scope="session")
def finished_study(tmp_path_factory):
    from tests.whole_study import run_small_study

    return run_small_study(tmp_path_factory.mktemp("study"))
