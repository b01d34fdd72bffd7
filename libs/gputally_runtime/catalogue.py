"""Loads the GPU catalogue, with the site's additions."""

import tomllib
from functools import cache
from pathlib import Path

from gputally.errors import InputError
from gputally_core.catalogue import models
from gputally_core.catalogue.models import Catalogue
from gputally_runtime.settings import Settings

BUILT_IN = Path(models.__file__).with_suffix(".toml")


def load_catalogue(settings: Settings) -> Catalogue:
    return _load(settings.catalogue)


@cache
def _load(additions: Path | None) -> Catalogue:
    loaded = Catalogue()
    for path in filter(None, (BUILT_IN, additions)):
        try:
            loaded.add(tomllib.loads(path.read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise InputError(f"cannot read the catalogue {path}: {error.strerror}") from None
        except ValueError as error:
            raise InputError(f"the catalogue {path} is wrong: {error}") from None
    return loaded
