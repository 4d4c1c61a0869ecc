"""A saved model: one safetensors file, whose metadata holds all that is not an array. No pickle.

Fitted objects are dataclasses. Their state is nested dicts and lists of JSON values and NumPy arrays.
"""

import json
from collections.abc import Mapping, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
import pandas as pd
import safetensors.numpy
from safetensors import SafetensorError

from mlperf_predict.atomic import write_atomically
from mlperf_predict.errors import UserError

Fitted = TypeVar("Fitted")

FORMAT_VERSION = 3  # of models and of runs
MODEL_FILE = "model.safetensors"  # in a run's folder
_KEY = "mlperf_predict"
_ARRAY = "$array"


def to_state(fitted: Any) -> Any:
    return msgspec.to_builtins(fitted, enc_hook=_encode, builtin_types=[np.ndarray])


def from_state(kind: type[Fitted], state: Any) -> Fitted:
    """Checks the state against the annotations of `kind`, and raises ValueError if it does not fit them."""
    return msgspec.convert(state, kind, dec_hook=_decode)


def _encode(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return {name: _encode_column(column) for name, column in value.items()}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping | Sequence):  # such as a Hydra config among the settings
        return dict(value) if isinstance(value, Mapping) else list(value)
    raise UserError(f"Cannot save the setting {value!r}. Use numbers, text, lists and dicts.")


def _decode(kind: type, state: Any) -> Any:
    if kind is pd.DataFrame:
        return pd.DataFrame({name: _decode_column(column) for name, column in state.items()})
    return state


def _encode_column(column: pd.Series) -> Any:
    if column.dtype.kind in "biuf":
        return column.to_numpy(getattr(column.dtype, "numpy_dtype", None))
    codes, labels = pd.factorize(column)
    plain = [label if isinstance(label, str | int | float) else str(label) for label in labels.tolist()]
    return {"codes": codes.astype(np.int32), "labels": plain, "is_category": column.dtype == "category"}


def _decode_column(state: Any) -> Any:
    if not isinstance(state, dict):
        return state
    labels = pd.Series(state["labels"], dtype="category" if state["is_category"] else None)
    return labels.array.take(state["codes"])


def write_state(path: Path, state: Mapping[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> Any:
        arrays[str(len(arrays))] = np.array(array, order="C")
        return {_ARRAY: len(arrays) - 1}

    text = json.dumps(state, default=set_aside)
    record = {"format_version": FORMAT_VERSION, "sha256": _checksum(text, arrays), "model": json.loads(text)}
    write_atomically(path, safetensors.numpy.save(arrays, metadata={_KEY: json.dumps(record)}))


def read_model(path: Path, kind: type[Fitted]) -> Fitted:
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
            state = _unpack(record, safetensors.numpy.load(content))
            if version < FORMAT_VERSION:
                from mlperf_predict.upgrade.models import upgrade_model

                state = upgrade_model(state, version)
            return from_state(kind, state)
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
