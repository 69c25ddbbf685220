import importlib

import pytest

from tests.conftest import _unavailable


def _package(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return _unavailable(f"{name} is not installed")


@pytest.fixture(scope="session")
def torch():
    return _package("torch")


@pytest.fixture(scope="session")
def transformers(torch):
    return _package("transformers")


@pytest.fixture(scope="session")
def onnx():
    return _package("onnx")


@pytest.fixture(scope="session")
def published():
    """A function that gives the `init` of a Hugging Face repository, once it is in the cache."""
    import huggingface_hub

    def fetch(repository):
        files = ["config.json", "model.safetensors"]
        for name in (
            files if repository.startswith("timm/") else [*files, "preprocessor_config.json"]
        ):
            if not isinstance(huggingface_hub.try_to_load_from_cache(repository, name), str):
                try:
                    huggingface_hub.hf_hub_download(repository, name)
                except Exception as error:
                    _unavailable(f"{repository} cannot be fetched ({type(error).__name__})")
        return f"hf:{repository}"

    return fetch
