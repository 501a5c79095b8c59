"""Writes and reads a plan's zip: `plan.json`, further members, and a checksum of them all."""

import hashlib
import json
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from ..core.errors import ConfigError
from ..graph.basics import Array
from ..io.archives import check_version
from ..io.atomic import PathLike, replacing
from .as_json import Json

_FORMAT = "onnx-int8-quantizer plan"
_VERSION = 3
_DOCUMENT, _CHECKSUM = "plan.json", "checksum"


def write_archive(
    path: PathLike, document: Json, files: Mapping[str, Array], inputs: Iterable[Path]
) -> None:
    """Write the zip atomically, but not over one of the `inputs`. `files` hold bytes."""
    text = json.dumps({"format": _FORMAT, "version": _VERSION} | document)
    members = {_DOCUMENT: as_array(text.encode()), **files}
    members[_CHECKSUM] = as_array(_checksum(members))
    with replacing(path, inputs=inputs) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, content in members.items():
            entry = zipfile.ZipInfo(name)  # undated, so that equal plans give equal files
            entry.file_size = content.nbytes  # which tells it when to use zip64
            # Quantized weights hardly shrink, and deflating them is slow.
            entry.compress_type = zipfile.ZIP_DEFLATED if name == _DOCUMENT else zipfile.ZIP_STORED
            with archive.open(entry, "w") as stream:
                stream.write(content.data)


def is_archive(path: Path) -> bool:
    """Tell whether a file starts as a zip does, whatever its name."""
    with path.open("rb") as stream:
        return stream.read(2) == b"PK"


def read_archive(path: Path) -> tuple[Json, dict[str, Array]]:
    """Return the document and the files that `write_archive` was given, if both are unchanged."""
    with zipfile.ZipFile(path) as archive:
        document = json.loads(archive.read(_DOCUMENT)) if _DOCUMENT in archive.namelist() else {}
        check_format(document, path)
        members = {name: as_array(archive.read(name)) for name in archive.namelist()}
    if members.pop(_CHECKSUM).tobytes() != _checksum(members):
        raise edited(path)
    del members[_DOCUMENT]
    return document, members


def check_format(document: object, path: Path) -> None:
    """Raise a ConfigError unless the document is that of a plan which this release can read."""
    if not isinstance(document, dict) or document.get("format") != _FORMAT:
        raise ConfigError(f"{path} is no plan. Pass a file that Plan.save wrote.")
    check_version(document["version"], _VERSION, path, "plan", ConfigError)


def edited(path: Path) -> ConfigError:
    """Return the error for a plan whose checksum does not match."""
    return ConfigError(
        f"The plan {path} was edited or damaged. Save it again; to change a scale or a form, use "
        "the options `scales` and `overrides`."
    )


def as_array(content: bytes) -> Array:
    """Return the bytes as an array, without a copy."""
    return np.frombuffer(content, np.uint8)


def _checksum(members: Mapping[str, Array]) -> bytes:
    """An edited decision would no longer describe the model, and an edited model is unchecked."""
    digests = {name: hashlib.sha256(each.data).hexdigest() for name, each in members.items()}
    return hashlib.sha256(json.dumps(digests, sort_keys=True).encode()).hexdigest().encode()
