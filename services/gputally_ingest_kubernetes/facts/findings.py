"""Findings that only the reader of the raw objects can raise. Names of pods and claims go under `workloads` alone."""

from collections.abc import Iterator, Mapping

from gputally.findings import Finding
from gputally_ingest_kubernetes.facts.cluster import Cluster
from gputally_ingest_kubernetes.records.kinds import CLAIM, NODE, POD, RULE, SLICE

SAVE = "kubectl get nodes,pods -A -o json"
SAVE_WITH_DRA = "kubectl get nodes,pods,resourceslices,resourceclaims -A -o json"
_MOST_NAMES = 20
_MEND = "Mend the object, or save the dump again. If the API server really serves it so, please report it."


def malformed_on_node(node: str, malformed: list[tuple[str, str, str]]) -> Finding:
    kind, _, fault = malformed[0]
    what = f"The Node {node}" if kind == NODE else f"A {kind} on {node}"
    return _malformed(f"{what} is malformed, so the node's GPUs are unknown: {fault}", malformed)


def _malformed(message: str, malformed: list[tuple[str, str, str]], about: str = "") -> Finding:
    shown = malformed[:_MOST_NAMES]
    return Finding(
        code="malformed_object",
        severity="error",
        about=about,
        message=message,
        remedy=_MEND,
        evidence={
            "objects": len(malformed),
            "faults": [f"{kind}: {fault}" for kind, _, fault in shown],
            "workloads": [name for kind, name, _ in shown if kind in (POD, CLAIM)],
            "names": [name for kind, name, _ in shown if kind not in (POD, CLAIM)],
        },
    )


def no_device_plugin(node: str, labels: Mapping[str, str], slices_unseen: bool) -> Finding:
    dra = " If it uses DRA, its ResourceSlices were not read." if slices_unseen else ""
    return Finding(
        code="no_device_plugin",
        severity="warning",
        message=f"{node} is labelled as having GPUs, but offers none to the scheduler",
        remedy=f"Check that the GPU driver is installed, and that the device plugin's pod runs on the node.{dra}",
        evidence={"labels": {**labels}},
    )


def unattached_pool(name: str) -> Finding:
    return Finding(
        code="usage_unknown",
        severity="warning",
        message=f"The DRA devices of {name} belong to no one node, so the idle ones are unknown",
        remedy="Nothing is wrong with them; gputally can vouch only for devices that name their node.",
    )


def claims_not_saved(node: str) -> Finding:
    return Finding(
        code="usage_unknown",
        severity="warning",
        message=f"A pod on {node} uses a ResourceClaim that the dump lacks, so the node's idle DRA devices are unknown",
        remedy=f"Save the claims of every namespace: {SAVE_WITH_DRA}",
    )


def about_source(cluster: Cluster, bare_nodes: bool) -> Iterator[Finding]:
    """`bare_nodes` says that some node has GPU labels but offers nothing. All but `info` mean degraded."""
    unreadable = cluster.unreadable
    uses_dra = bool(cluster.slices or cluster.pods_using)

    def lacking(code: str, kind: str, outcome: str, matters: bool = True) -> Finding:
        plural, command = f"{kind.lower()}s", SAVE_WITH_DRA if uses_dra or kind == SLICE else SAVE
        if cluster.from_dump:
            message = f"The dump has no {plural}, so {outcome}. Save it with: {command}"
            remedy = "Or give a second file with --from, or read the cluster itself with --kubeconfig."
        else:
            message = f"The list of {plural} cannot be read, so {outcome}: {unreadable[kind]}"
            remedy = f"Let this account list and watch {plural} in all namespaces; `gputally doctor` checks it."
        return Finding(
            code=code,
            severity="info"
            if not matters
            else "error"
            if kind in (POD, CLAIM) and not cluster.from_dump
            else "warning",
            about=plural,
            message=message,
            remedy=remedy,
            evidence={"cause": unreadable[kind]},
        )

    by_claims_alone = cluster.from_dump and cluster.slices and CLAIM not in unreadable
    if POD in unreadable and by_claims_alone and not any(node.devices for node in cluster.nodes.values()):
        yield lacking("room_unchecked", POD, "CPU and memory beside the idle GPUs were not checked", matters=False)
    elif POD in unreadable:
        yield lacking("usage_unknown", POD, "idle GPUs are unknown")
    if NODE in unreadable:
        yield lacking("usage_unknown", NODE, "no GPU is known to be free")
    if SLICE in unreadable:
        if not cluster.from_dump or cluster.pods_using or cluster.claims:
            yield lacking("dra_unreadable", SLICE, "GPUs offered through DRA are not counted", uses_dra or bare_nodes)
    elif cluster.slices:
        if CLAIM in unreadable and not (cluster.from_dump and POD in unreadable):
            yield lacking("usage_unknown", CLAIM, "idle DRA devices are unknown")
        if RULE in unreadable:
            yield lacking("dra_unreadable", RULE, "a device that a rule taints may be taken for free")
    for kind, records in sorted(cluster.unplaced.items()):
        malformed = [(kind, name, record.fault or "") for name, record in sorted(records.items())]
        what = f"{len(malformed)} objects of kind {kind} are" if len(malformed) > 1 else f"An object of kind {kind} is"
        yield _malformed(f"{what} malformed, and no node can be named: {malformed[0][2]}", malformed, about=kind)
