"""Lists the files that a run reads, so that nothing it writes replaces one."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..config import QuantizerConfig
from ..core.errors import DataError
from ..core.loading import ModelSource, model_files, path_of
from ..data.feeds.preprocessor import find_preprocessor
from ..data.feeds.reading import files_of, sources_of


def files_read(model: ModelSource, config: QuantizerConfig, *data: Any) -> tuple[Path, ...]:
    """Those of the model, the config and the data, as absolute paths."""
    files = [*config.rewrite_files, *config.custom_op_libraries]
    if (path := path_of(model)) is not None:
        files += [*model_files(path), *filter(None, [preprocessor_of(path)])]
    for each in (config.warmup_data, *data):
        for item in sources_of(each):
            with suppress(DataError):  # reading it in earnest names the cause
                files += files_of(item)
    return tuple(file.absolute() for file in files if os.path.exists(file))  # noqa: PTH110


def preprocessor_of(model: ModelSource) -> Path | None:
    """The file that says how the model's pictures are prepared."""
    path = path_of(model)
    return None if path is None else find_preprocessor(path)
