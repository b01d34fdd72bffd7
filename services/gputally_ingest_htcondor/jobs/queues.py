"""From job ads to waiting GPU jobs."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from pydantic import ValidationError

from gputally.demand import WaitingJob
from gputally.digests import digest_of
from gputally.fit import JobShape
from gputally_ingest_htcondor.classads.attributes import Attributes, expression, flag, moment, number, seconds, text
from gputally_ingest_htcondor.classads.expressions import evaluated
from gputally_ingest_htcondor.jobs.names import name_in
from gputally_ingest_htcondor.settings import HtcondorSettings
from gputally_ingest_htcondor.slots.holders import accounting_group, first_text

IDLE, HELD = 1, 5
"""Values of JobStatus."""
_AT_LEAST = r"\b{}\s*>=?\s*([0-9]{{1,9}}(?:\.[0-9]+)?)\s*(?:&&|\)|$)"
_MEMORY = re.compile(_AT_LEAST.format("GlobalMemoryMb"), re.IGNORECASE)
_CAPABILITY = re.compile(_AT_LEAST.format("Capability"), re.IGNORECASE)
_PRODUCT = re.compile(r'\bDeviceName\s*(?:==|=\?=|is)\s*"([^"\\]+)"', re.IGNORECASE)


class Waiting(NamedTuple):
    jobs: list[WaitingJob]
    ads: dict[str, Attributes]
    """One ad for each, by its id."""


def waiting_jobs(ads: Iterable[Attributes], schedd: str | None, settings: HtcondorSettings) -> Waiting:
    """The idle GPU jobs, one entry for each shape in a cluster. Without `schedd`, each ad names its own."""
    found: dict[tuple[str, tuple[tuple[str, Any], ...]], dict[str, Any]] = {}
    first_ads = {}
    for ad in ads:
        if ad.get("jobstatus") != IDLE or not (shape := _shape(ad, settings)):
            continue
        name = name_in(ad)
        workload = f"{schedd or name.schedd}#{name.cluster}"
        # After an eviction or a hold, the wait starts anew.
        since = seconds(ad.get("enteredcurrentstatus")) or seconds(ad.get("qdate"))
        if (job := found.get(key := (workload, tuple(shape.items())))) is None:
            job = found[key] = {
                "id": f"{workload}/{digest_of(repr(key[1]))}",
                "shape": shape,
                "jobs": 0,
                "since": since,
                "reason": None,
                "workload": workload,
                "user": first_text(ad, ["User", "Owner"]),
                "project": shape.get("project") or accounting_group(ad),
            }
            first_ads[job["id"]] = ad
        job["jobs"] += 1
        job["since"] = min(job["since"] or since, since or job["since"])
        job["reason"] = job["reason"] or text(ad.get("lastrejmatchreason"))
    return Waiting([waiting for fields in found.values() if (waiting := _validated(fields))], first_ads)


def _validated(fields: dict[str, Any]) -> WaitingJob | None:
    try:
        return WaitingJob.model_validate(fields | {"since": moment(fields["since"])})
    except ValidationError:
        return None  # A request too absurd for any shape, such as a billion GPUs.


def shape_of(ad: Attributes, settings: HtcondorSettings) -> JobShape | None:
    try:
        return JobShape.model_validate(shape) if (shape := _shape(ad, settings)) else None
    except ValidationError:
        return None


def _shape(ad: Attributes, settings: HtcondorSettings) -> dict[str, Any] | None:
    def amount(name: str) -> float:
        return max(0, number(evaluated(ad.get(name), ad, seconds(ad.get("qdate")))) or 0)

    if (gpus := amount("requestgpus")) < 1:
        return None
    wanted = expression(ad.get("requiregpus")) or ""
    if re.search(r"\|\||\?(?!=)|!(?!=)|ifthenelse", wanted, re.IGNORECASE):
        wanted = ""  # No one clause of it need hold.
    memory = max([amount("gpusminmemory"), *map(float, _MEMORY.findall(wanted))])
    capability = max([amount("gpusmincapability"), *map(float, _CAPABILITY.findall(wanted))])
    cpus, megabytes = math.ceil(amount("requestcpus")), math.ceil(amount("requestmemory"))
    shape = {
        "gpus": int(gpus),
        "model": text(product[1]) if (product := _PRODUCT.search(wanted)) else None,
        "min_gpu_memory": math.floor(memory / 102.4 + 1e-9) / 10,
        "min_capability": capability,
        "cpu": cpus and str(cpus),
        "memory": megabytes and f"{megabytes}Mi",
        "project": text(ad.get(settings.job_project_attribute.lower())),
        "backfill": flag(ad.get(settings.backfill_job_attribute.lower())),
    }
    return {name: value for name, value in shape.items() if value}
