"""A saved model: one safetensors file, whose metadata holds all that is not an array. No pickle."""

import json
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from mlperf_predict.atomic import write_atomically
from mlperf_predict.errors import UserError

FORMAT_VERSION = 2
MODEL_FILE = "model.safetensors"  # in a run's folder
_KEY = "mlperf_predict"
_ARRAY = "$array"


def write_state(path: Path, state: Mapping[str, Any]) -> None:
    """`state` is nested dicts and lists of JSON values and NumPy arrays. It may name its format."""
    state = dict(state)
    version = state.pop("format_version", FORMAT_VERSION)
    arrays: dict[str, np.ndarray] = {}

    def set_aside(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            arrays[str(len(arrays))] = np.array(value, order="C")
            return {_ARRAY: len(arrays) - 1}
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, Mapping | Sequence):
            return dict(value) if isinstance(value, Mapping) else list(value)
        raise UserError(f"Cannot save the setting {value!r}. Use numbers, text, lists and dicts.")

    text = json.dumps(state, default=set_aside)
    record = {"format_version": version, "sha256": _checksum(text, arrays), "model": json.loads(text)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata={_KEY: json.dumps(record)}))


def read_state(path: Path) -> dict[str, Any]:
    try:
        content = path.read_bytes()
    except OSError as error:
        raise UserError(
            f"Cannot read the model {path}: {error.strerror}. Name a saved model file."
        ) from error
    try:
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        record = json.loads(header["__metadata__"][_KEY])
        version = record["format_version"]
        if version <= FORMAT_VERSION:
            return _unpack(record, safetensors.numpy.load(content)) | {"format_version": version}
    except (ValueError, KeyError, TypeError, RecursionError, SafetensorError) as error:
        raise UserError(
            f"{path} is damaged, or is not a model of mlperf-predict. Restore it from a copy, or train again."
        ) from error
    raise UserError(
        f"{path} was written by a newer mlperf-predict (format version {version}; this one reads up to "
        f"{FORMAT_VERSION}). Upgrade to read it."
    )


def _unpack(record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> dict[str, Any]:
    text = json.dumps(record["model"])
    if record["format_version"] < 1 or record["sha256"] != _checksum(text, arrays):
        raise ValueError("the content does not match its checksum")

    def put_back(node: dict[str, Any]) -> Any:
        return arrays[str(node[_ARRAY])].copy() if isinstance(node.get(_ARRAY), int) else node

    return json.loads(text, object_hook=put_back)


def _checksum(text: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = sha256(text.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {list(array.shape)}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
