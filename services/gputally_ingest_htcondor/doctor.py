"""Checks that a pool can be read, for `gputally doctor`."""

from collections.abc import Iterator

from gputally.base import UNKNOWN_MODEL
from gputally.errors import GputallyError
from gputally.facts import NodeFacts
from gputally_core.wording import counted, listed
from gputally_ingest.dumps.following import check_age
from gputally_ingest_htcondor.pool.collector import collector_name
from gputally_ingest_htcondor.pool.live import poll_once
from gputally_ingest_htcondor.reading import observe
from gputally_runtime.checks import Check
from gputally_runtime.settings import Settings, SourceSpec

_ACCESS = (
    "This user needs READ access: put a token in ~/.condor/tokens.d, or name its folder in SEC_TOKEN_DIRECTORY. "
    "HTCondor ignores a token file unless this user owns it and its mode is 600. "
    "You may need a token even if that command works: gputally's bindings refuse FS authentication with older daemons."
)


def diagnose(spec: SourceSpec, settings: Settings) -> list[Check]:
    return list(_of_dumps(spec, settings) if spec.files else _of_pool(spec, settings))


def _of_dumps(spec: SourceSpec, settings: Settings) -> Iterator[Check]:
    try:
        nodes = observe(spec, settings).nodes
    except GputallyError as error:
        yield Check("dump", False, str(error), "Save it again with `condor_status -json`.")
        return
    yield check_age(spec, settings)
    yield from _of_machines(nodes)


def _of_pool(spec: SourceSpec, settings: Settings) -> Iterator[Check]:
    try:
        pool = poll_once(spec, settings)
    except GputallyError as error:
        command = f"condor_status -pool {spec.collector}" if spec.collector else "condor_status"
        yield Check("collector", False, str(error), f"Check the host and port with `{command}`. {_ACCESS}")
        return
    poll, schedds = pool.poll, pool.schedds
    yield Check(
        "collector", True, f"{collector_name(spec)} answers; HTCondor {poll.report.version or 'version unknown'}"
    )
    for finding in poll.report.findings:
        if finding.code == "no_negotiator":
            yield Check("negotiator", False, finding.message, finding.remedy)
    yield from _of_machines(list(poll.nodes.values()))
    if not settings.htcondor.read_queues:
        return
    for name, fault in sorted(schedds.faults.items()):
        yield Check(f"schedd {name}", False, fault, f"Try `condor_q -global`. {_ACCESS}")
    if not schedds.polled:
        yield Check("schedds", False, "the collector did not list its schedds", "Try `condor_status -schedd`.")
    elif not schedds.faults:
        jobs = sum(job.jobs for job in schedds.waiting.values())
        yield Check(
            "schedds", True, f"{counted(len(schedds.names), 'queue')} read, with {counted(jobs, 'waiting GPU job')}"
        )


def _of_machines(nodes: list[NodeFacts]) -> Iterator[Check]:
    units = sum(device.count for node in nodes for device in node.devices)
    yield Check(
        "machines",
        bool(nodes),
        f"{counted(units, 'GPU')} on {counted(len(nodes), 'machine')}",
        ""
        if nodes
        else "Configure GPU machines with `use feature : GPUs`. After a collector's restart, wait for them.",
    )
    troubles = {
        "overdue machines": (
            [node.name for node in nodes if node.silent_since and not node.blocked],
            "If they are up, set htcondor.update_interval_seconds to their UPDATE_INTERVAL.",
        ),
        "malformed ads": (
            [node.name for node in nodes if node.unreadable],
            "`gputally explain MACHINE` names the attribute.",
        ),
        "GPUs of unknown model": (
            [node.name for node in nodes if any(device.model == UNKNOWN_MODEL for device in node.devices)],
            "Add -properties -extra to GPU_DISCOVERY_EXTRA on those machines.",
        ),
    }
    for what, (names, remedy) in troubles.items():
        if names:
            yield Check(what, False, listed(names), remedy)
