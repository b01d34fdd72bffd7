"""Findings: which nodes are broken, and what could not be read."""

import re
from collections.abc import Iterator

from pydantic import JsonValue

from gputally.findings import Finding
from gputally_core.wording import counted, listed
from gputally_ingest_slurm.cluster.node_state import Doubt, NodeState
from gputally_ingest_slurm.cluster.state import Cluster
from gputally_ingest_slurm.output.saved import SAVE

_ACCELERATOR = re.compile(r"(?:^|,)(tpu|npu|dcu|hpu|ipu|gaudi\d?|neuron|(?:amd|nv|nvidia)_?gpus?|gpus):", re.IGNORECASE)
_MOST_DOUBTS = 20
_OPERATOR = "Read as an operator (`sacctmgr modify user NAME set AdminLevel=Operator`), and set slurm.is_operator."
_DOWN = {"down": "is down", "not_responding": "does not answer slurmctld"}


def of_node(state: NodeState) -> list[Finding]:
    if state.blocked not in (*_DOWN, "invalid_registration"):
        return []
    name, units = state.node.name, sum(each.total for each in state.gpus)
    trouble = _DOWN.get(state.blocked or "", "has registered with less than slurm.conf gives it")
    return [
        Finding(
            code="node_down",
            severity="warning",
            message=f"{name} {trouble}, so no new job can use its {counted(units, 'GPU')}",
            remedy=f"Read its Reason in `scontrol show node {name}`, and check the machine and its slurmd.",
            evidence={"units": units, "state": [*state.node.state]},
        )
    ]


def of_cluster(cluster: Cluster, doubts: dict[Doubt, list[str]]) -> Iterator[Finding]:
    snapshot = cluster.snapshot
    if "nodes" not in snapshot.listed:
        yield _lacking(cluster, "nodes", "so no GPU is known", code="usage_unknown")
    for doubt, nodes in sorted(doubts.items(), key=lambda item: (-len(item[1]), item[0]))[:_MOST_DOUBTS]:
        yield _about_doubt(cluster, doubt, sorted(nodes))
    if "jobs" not in snapshot.listed or "jobs" in snapshot.failures:
        yield _lacking(cluster, "jobs", "so who holds GPUs and who waits is not known", code="queue_unreadable")
    elif not cluster.sees_all_jobs and not cluster.unreadable_jobs:
        message = "Other people's jobs are hidden, so who holds GPUs and who waits is known only in part"
        yield _warning(message, f"If PrivateData has `jobs`: {_OPERATOR}", "jobs", code="private_data")
    if cluster.hides("reservations") or _has_hidden_reservation(cluster):
        message = "Other people's reservations are hidden, so a GPU that is about to be reserved may look free"
        yield _warning(message, _OPERATOR, "reservations", code="private_data")
    if "reservations" not in snapshot.listed or "reservations" in snapshot.failures:
        effect = "so a GPU that is about to be reserved may look free"
        yield _lacking(cluster, "reservations", effect, code="reservations_unreadable")
    counts = {kind: len(items) for kind, items in snapshot.malformed.items()}
    for kind, count in (counts | {"nodes": len(cluster.unreadable_nodes), "jobs": cluster.unreadable_jobs}).items():
        if count:
            message = f"{count:,} of Slurm's {kind} could not be read"
            yield _warning(
                message, "If it is a dump, save it again. If not, please report it.", kind, code="malformed_object"
            )
    if any(not each.flags_known for each in snapshot.partitions.values()):
        yield Finding(
            code="partition_flags_unknown",
            severity="info",
            message="This JSON does not show RootOnly, ReqResv, PreemptMode or PrivateData, so they were not checked",
            remedy="Use `--slurm local`, the text of `scontrol -a show partitions`, or Slurm 26.05.",
        )
    others = sorted({found[1] for node in snapshot.nodes.values() if (found := _ACCELERATOR.search(node.gres))})
    if others:
        message = f"The gres {listed(others)} looks like an accelerator, and only the gres named gpu is counted"
        yield _warning(message, "If these are GPUs, name them gpu in gres.conf.", "gres", code="uncounted_accelerator")


def _has_hidden_reservation(cluster: Cluster) -> bool:
    if cluster.snapshot.config or not cluster.snapshot.whole("reservations"):
        return False
    return any("RESERVED" in each.node.state and not each.reservations for each in cluster.nodes.values())


def _warning(message: str, remedy: str, about: str, *, code: str, nodes: JsonValue = None) -> Finding:
    evidence = {"nodes": nodes} if nodes else {}
    return Finding(code=code, severity="warning", about=about, message=message, remedy=remedy, evidence=evidence)


def _lacking(cluster: Cluster, kind: str, effect: str, *, code: str) -> Finding:
    cause = cluster.snapshot.failures.get(kind)
    message = (
        f"The {kind} could not be listed ({cause}), {effect}" if cause else f"There is no list of {kind}, {effect}"
    )
    remedy = f"Check that this user may list them. {_OPERATOR}" if cause else f"Save all four lists: `{SAVE}`."
    return _warning(message, remedy, kind, code=code)


def _about_doubt(cluster: Cluster, doubt: Doubt, nodes: list[str]) -> Finding:
    sort, name = doubt
    effect = f"so the idle GPUs of {counted(len(nodes), 'node')} are unknown"

    def finding(cause: str, remedy: str, *, code: str) -> Finding:
        return _warning(f"{cause}, {effect}", remedy, f"{sort} {name}".strip(), code=code, nodes=[*nodes[:20]])

    match sort:
        case "usage":
            remedy = "Save the nodes with `scontrol -a -d show nodes`, or with --json; over REST, with flags=DETAIL."
            return finding("GresUsed is missing", remedy, code="usage_unknown")
        case "state":
            remedy = "If jobs do start there, please report this."
            return finding(f"The state or flag {name} is not understood", remedy, code="unknown_state")
        case "qos":
            remedy = (
                "Use `--slurm local`, add the text of `scontrol show assoc_mgr flags=qos` to the dump, or let "
                "slurmrestd serve slurmdb. If it sets no Grp limit, add it to the setting slurm.unlimited_qos."
            )
            return finding(f"The limits of the QOS {name} could not be read", remedy, code="qos_unreadable")
        case "plans":
            return finding("A job that is not listed is planned to start", _OPERATOR, code="private_data")
        case "reservations":
            return finding("A reservation could not be read", "Save the dump again.", code="reservations_unreadable")
    if name in cluster.snapshot.partitions:
        remedy = "The JSON of Slurm 23.02 lacks it. Use `--slurm local`, or the text of `scontrol -a show partitions`."
        return finding(f"The state of partition {name} is not given", remedy, code="partitions_unreadable")
    failure = cluster.snapshot.failures.get("partitions")
    cause = f"Partition {name} is not listed" if name else "The partitions are not listed"
    remedy = _OPERATOR if failure else f"Save all four lists: `{SAVE}`."
    return finding(cause + (f" ({failure})" if failure else ""), remedy, code="partitions_unreadable")
