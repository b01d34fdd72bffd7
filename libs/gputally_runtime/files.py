"""Files that only their owner may read."""

import os
from collections.abc import Iterable
from pathlib import Path


def write_privately(file: Path, parts: Iterable[str]) -> None:
    """The file is replaced whole, or not at all."""
    draft = file.with_suffix(".new")
    with open(draft, "w", encoding="utf-8", opener=lambda path, flags: os.open(path, flags, 0o600)) as stream:
        stream.writelines(parts)
        stream.flush()
        os.fsync(stream.fileno())
    draft.replace(file)
