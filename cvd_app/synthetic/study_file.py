"""The study file that goes with made-up data."""

import json
from collections.abc import Sequence
from typing import Any

from cvd_core import storage
from cvd_core.errors import InputError


def claim_folder(folder: str, exports: Sequence[object], settings: dict[str, Any]) -> str:
    """Write the study file into an empty folder, or keep the one written for the same exports.

    Any other folder is refused: made-up files must not replace real ones, nor mix with others.
    """
    location = storage.join(folder, "study.toml")
    lines = ["Every person, record and photograph of this study is synthetic:", *exports]
    heading = "".join(f"# {line}\n" for line in lines).encode()
    if storage.exists(location) and storage.read_bytes(location).startswith(heading):
        return location
    if storage.exists(folder) or storage.list_files(folder):
        raise InputError(f"{folder} holds other files. Choose a new folder for synthetic data.")
    storage.write_bytes(location, heading + _table({"synthetic": True} | settings).encode())
    return location


def _table(settings: dict[str, Any], prefix: str = "") -> str:
    values, tables = [], []
    for key, value in settings.items():
        name = prefix + key
        if isinstance(value, dict):
            body = _table(value, name + ".")
            tables.append(body if body.startswith("\n") else f"\n[{name}]\n{body}")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            tables += [f"\n[[{name}]]\n{_table(item, name + '.')}" for item in value]
        else:
            # JSON spells text, numbers, Booleans and lists as TOML does.
            text = value.isoformat() if hasattr(value, "isoformat") else json.dumps(value)
            values.append(f"{key} = {text}\n")
    return "".join(values + tables)
