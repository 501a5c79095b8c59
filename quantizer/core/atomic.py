"""Writes files so that a failure or Ctrl-C leaves the earlier one whole."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import onnx_ir as ir

from ..runtime.sessions import weight_bytes
from .errors import QuantizerError

PathLike = str | os.PathLike[str]

_MOST_INLINE_BYTES = (1 << 31) - (1 << 26)  # 2 GB, less room for the graph


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a path to write to. On success it replaces `path`, with any files written beside it."""
    target = _file_path(path)
    try:
        if target.exists() and not target.is_file():
            raise QuantizerError(f"Cannot write {path}: it is not a regular file. Name a file.")
        target.parent.mkdir(parents=True, exist_ok=True)
        # The same folder, since only a move within one file system is atomic.
        with tempfile.TemporaryDirectory(prefix=".quantizer-", dir=target.parent) as folder:
            draft = Path(folder, target.name)
            yield draft
            files = [*(file for file in Path(folder).iterdir() if file != draft), draft]
            for file in files:
                with file.open("rb+") as stream:
                    os.fsync(stream.fileno())
                if target.exists():
                    shutil.copymode(target, file)
            for file in files:
                file.replace(target.with_name(file.name))
    except OSError as error:
        raise QuantizerError(f"Cannot write {path}: {error.strerror or error}.") from error


def _file_path(path: object) -> Path:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or "\0" in text or text[-1:] in ("", "/", os.sep):
        raise QuantizerError(f"Cannot write {path!r}: it is not the path of a file. Name a file.")
    return Path(os.path.realpath(text))


def save_model(model: ir.Model, path: PathLike) -> None:
    """Past protobuf's limit, the weights go to `<path>.data`."""
    with replacing(path) as draft:
        if weight_bytes(model) < _MOST_INLINE_BYTES:
            draft.write_bytes(ir.to_proto(model).SerializeToString())
        else:
            ir.save(model, draft, format="protobuf", external_data=f"{draft.name}.data")
