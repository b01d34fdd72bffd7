"""The one table of job descriptions. Each scheduler's traits name the formats that it takes, the usual one first."""

from typing import NamedTuple

from gputally.availability import Source
from gputally.capabilities import JobFormat
from gputally.scheduling import Format
from gputally_schedulers.table import traits_of

_POD_FIELDS = ["image", "name", "namespace", "priority_class", "bin_pack"]
_BATCH_FIELDS = ["image", "name", "command", "copies"]


class Written(NamedTuple):
    title: str
    fields: list[str]
    needs: str = "a Kubernetes cluster"
    noun: str = "a pod"
    place: str = "cluster"
    is_batch: bool = False
    """The job goes to a batch system: it has no pod, and a megabyte is binary."""
    dry_run: str = ""
    too_large: str = "A pod cannot span nodes: split the work into several pods, or name a larger machine_type"


FORMATS: dict[Format, Written] = {
    "pod": Written("Pod", [*_POD_FIELDS, "command", "copies"]),
    "job": Written("Job", [*_POD_FIELDS, "command", "copies"]),
    "snakemake": Written("Snakemake", _POD_FIELDS),
    "htcondor": Written(
        "HTCondor",
        _BATCH_FIELDS,
        needs="an HTCondor pool",
        noun="a submit file",
        place="pool",
        is_batch=True,
        dry_run="for a submit file use `condor_submit -dry-run -`",
        too_large="A job cannot span machines: split the work into several jobs",
    ),
    "slurm": Written(
        "Slurm",
        _BATCH_FIELDS,
        needs="a Slurm cluster",
        noun="a batch script",
        is_batch=True,
        dry_run="a batch script is checked as it is written",
        too_large="Give the GPUs of one node, and `copies` for several",
    ),
}


def format_names(source: Source) -> list[Format]:
    """Empty for a scheduler whose job files are not known here."""
    return [name for name in traits_of(source.type).job_formats if name in FORMATS]


def job_formats(source: Source) -> list[JobFormat]:
    return [
        JobFormat(name=name, title=FORMATS[name].title, fields=FORMATS[name].fields) for name in format_names(source)
    ]
