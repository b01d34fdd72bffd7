"""Recognises the saved output of scontrol, squeue and slurmrestd."""

from collections.abc import Iterator

from gputally_ingest.dumps.parts import DumpFormat, Object, Part
from gputally_ingest.dumps.text import whole_lines
from gputally_ingest_slurm.output import text
from gputally_ingest_slurm.output.policy import at

SAVE = "scontrol -a --json show nodes; squeue -a --json; scontrol -a --json show partitions; scontrol --json show res"
_SIGNS = {"nodes": "gres", "jobs": "job_id", "partitions": "maximums", "reservations": "node_list", "qos": "limits"}


def _is_a_document(part: Part) -> bool:
    value = part[1]
    if not isinstance(value, dict):
        return False
    if part[2].get("scontrol") or at(value, "meta.slurm") or at(value, "meta.Slurm"):
        return True
    lists = ((value.get(kind), sign) for kind, sign in _SIGNS.items())
    return any(isinstance(items, list) and at(next(iter(items), None), sign) is not None for items, sign in lists)


def _text_parts(chunks: Iterator[str]) -> Iterator[Part]:
    lines = (line for chunk in whole_lines(chunks) for line in chunk.split("\n"))
    return (("value", document, {"scontrol": True}) for document in text.documents(lines))


def _documents(parts: Iterator[Part]) -> Iterator[Object]:
    return (value for _, value, _ in parts if isinstance(value, dict))


DUMP_FORMAT = DumpFormat(
    command="scontrol --all --json show nodes",
    recognises=_is_a_document,
    objects=_documents,
    parsers={text.START: _text_parts},
    unusable={r"\s*(?:PARTITION +AVAIL|JOBID +PARTITION|NODELIST +NODES)\b": "the table of sinfo or squeue"},
    long_lists=("nodes", "jobs"),
)
