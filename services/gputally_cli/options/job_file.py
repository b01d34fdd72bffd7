"""Reads the file that `--file` names."""

import json

import click

from gputally.errors import InputError
from gputally.jobs import LARGEST_JOB_FILE, JobFile
from gputally_cli.options.flags import from_flags


def read_job_file(path: str, **flags: str | None) -> JobFile:
    name = "standard input" if path == "-" else path
    try:
        with click.open_file(path, "rb") as file:
            data = file.read(4 * LARGEST_JOB_FILE + 8)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror}") from None
    text = data.decode(json.detect_encoding(data), errors="replace")
    if len(text) > LARGEST_JOB_FILE:
        raise InputError(f"{name} is too large for a job file: the limit is {LARGEST_JOB_FILE:,} characters")
    if not text.strip():
        raise InputError(f"{name} is empty")
    return from_flags(JobFile, {**flags, "text": text})
