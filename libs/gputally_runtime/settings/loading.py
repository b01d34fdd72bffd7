"""Reads settings from the config file, the environment and flags."""

import json
import os
import sys
from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any, get_args, get_origin

from pydantic import BaseModel, SecretStr, ValidationError
from pydantic.fields import FieldInfo

from gputally.errors import InputError
from gputally_runtime.settings import Settings
from gputally_runtime.validation import plain_words

CONFIG_VARIABLE = "GPUTALLY_CONFIG"
Tree = dict[str, Any]


def leaves(
    model: type[BaseModel] = Settings, above: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], FieldInfo]]:
    """Each setting, with its path in the config file."""
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from leaves(field.annotation, (*above, name))
        else:
            yield (*above, name), field


def variable_of(path: tuple[str, ...]) -> str:
    return "_".join(("gputally", *path)).upper()


def load_settings(
    config: str | Path | None = None,
    flags: Mapping[str, object] | None = None,
    environ: Mapping[str, str] = os.environ,
) -> Settings:
    """`flags` maps dotted names, such as `nats.url`, to values; None means that the flag was not given."""
    config = config or environ.get(CONFIG_VARIABLE)
    tree = _read_file(Path(config)) if config else {}
    given_as: dict[tuple[str, ...], str] = {}
    for variable, path, value in _read_environment(environ):
        _put(tree, path, value)
        given_as[path] = variable
    for name, value in (flags or {}).items():
        if value is not None:
            _put(tree, tuple(name.split(".")), value)
            given_as.pop(tuple(name.split(".")), None)
    try:
        return Settings.model_validate(tree)
    except ValidationError as error:
        raise InputError(_describe(error, given_as)) from None


def as_environment(settings: Settings) -> dict[str, str]:
    """Variables that give a child process the same settings, secrets included."""
    plain = settings.model_dump(mode="json")
    variables = {}
    for path, field in leaves():
        value, dumped = settings, plain
        for name in path:
            value, dumped = getattr(value, name), dumped[name]
        if value != field.get_default(call_default_factory=True) and value is not None:
            text = value.get_secret_value() if isinstance(value, SecretStr) else dumped
            variables[variable_of(path)] = text if isinstance(text, str) else json.dumps(text)
    return variables


def _read_file(path: Path) -> Tree:
    import tomllib

    import yaml

    try:
        text = path.read_text(encoding="utf-8-sig")
        tree = tomllib.loads(text) if path.suffix == ".toml" else yaml.safe_load(text)
    except OSError as error:
        raise InputError(f"cannot read the config file {path}: {error.strerror}") from None
    except yaml.MarkedYAMLError as error:
        # The parser's own message quotes the line, which may hold a secret.
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"the config file {path} is not valid YAML{line}: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"cannot read the config file {path}: {error}") from None
    if not isinstance(tree, dict | None):
        raise InputError(f"the config file {path} must map names of settings to values")
    return tree or {}


def _read_environment(environ: Mapping[str, str]) -> Iterator[tuple[str, tuple[str, ...], object]]:
    given = sorted(name for name in environ if name.startswith("GPUTALLY_") and name != CONFIG_VARIABLE)
    known = {variable_of(path): (path, field) for path, field in leaves()} if given else {}
    for variable in given:
        text = environ[variable]
        if variable not in known:
            _reject(variable, list(known))
        elif text:
            path, field = known[variable]
            yield variable, path, _parse(variable, text) if get_origin(field.annotation) in (list, dict) else text


def _reject(variable: str, known: list[str]) -> None:
    """A near miss is a typing mistake. Anything else may be another program's, so it only earns a warning."""
    names = [name.removeprefix("GPUTALLY_") for name in known]
    given = variable.removeprefix("GPUTALLY_")
    # HTTP_PORT is nearer to HTTP_HOST in its letters, but means PORT.
    shorter = [name for name in names if name == given.removeprefix("HTTP_")]
    if near := shorter or get_close_matches(given, names, n=1, cutoff=0.75):
        raise InputError(f"{variable} is not a setting; did you mean GPUTALLY_{near[0]}?")
    print(f"gputally: {variable} is not a setting, and is ignored", file=sys.stderr)


def _parse(variable: str, text: str) -> object:
    if not text.lstrip().startswith(("[", "{")):
        return [part.strip() for part in text.split(",")]
    try:
        return json.loads(text)
    except ValueError as error:
        raise InputError(f"{variable} is not valid JSON: {error}") from None


def _put(tree: Tree, path: tuple[str, ...], value: object) -> None:
    for name in path[:-1]:
        if tree.get(name) is None:
            tree[name] = {}
        if not isinstance(tree := tree[name], dict):
            raise InputError(f"setting {name}: must map names of settings to values")
    tree[path[-1]] = value


def _describe(error: ValidationError, given_as: Mapping[tuple[str, ...], str]) -> str:
    """Names the first fault, and never its value, which may be a secret."""
    # A misspelt name also leaves the right one missing, and is the better clue.
    fault = min(error.errors(include_input=False), key=lambda each: each["type"] != "extra_forbidden")
    path = tuple(str(part) for part in fault["loc"])
    name = given_as.get(path) or ".".join(path)
    if fault["type"] == "extra_forbidden":
        near = _nearest(path)
        return f"{name} is not a setting" + (f"; did you mean {near}?" if near else "")
    message = plain_words(fault)
    return f"setting {name}: {message}" if name else message


def _nearest(path: tuple[str, ...]) -> str | None:
    """In an entry of a list, that is one of the entry's own fields."""
    if not any(part.isdecimal() for part in path[:-1]):
        known = {".".join(leaf[:depth]) for leaf, _ in leaves() for depth in range(1, len(leaf) + 1)}
        return next(iter(get_close_matches(".".join(path), sorted(known), n=1)), None)
    section: Any = Settings
    for part in (part for part in path[:-1] if not part.isdecimal()):
        annotation = section.model_fields[part].annotation
        section = (get_args(annotation) or [annotation])[0]
    fields = [field.alias or name for name, field in section.model_fields.items()]
    return next((".".join((*path[:-1], near)) for near in get_close_matches(path[-1], fields, n=1)), None)
