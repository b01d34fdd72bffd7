"""Findings that only the reader of the raw objects can raise. Names of pods and claims go under `workloads` alone."""

from collections.abc import Iterator, Mapping

from gputally.base import UNKNOWN_MODEL
from gputally.facts import Device
from gputally.findings import Finding
from gputally_core.wording import listed
from gputally_ingest_kubernetes.facts.cluster import Cluster
from gputally_ingest_kubernetes.records.kinds import CLAIM, CLASS, NODE, POD, RULE, SLICE, plural

SAVE = "kubectl get nodes,pods -A -o json"
SAVE_WITH_DRA = "kubectl get nodes,pods,resourceslices,resourceclaims,deviceclasses -A -o json"
_MOST_NAMES = 20
_RULES_BY_DEFAULT = 37
"""The minor version from which every cluster has DeviceTaintRules."""
_FIX = "Fix the object, or save the dump again. If the API server really serves it so, please report it."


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
        remedy=_FIX,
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


def uncounted_accelerator(
    node: str, offered: Mapping[str, int], held: Mapping[str, tuple[str, ...]], hides_usage: bool
) -> Finding:
    """`held` gives the uncounted resources that each pod holds."""
    in_use = sorted({resource for resources in held.values() for resource in resources})
    names = sorted({*offered, *in_use})[:_MOST_NAMES]
    message = f"{node} has accelerators that are not counted: {listed(names)}"
    remedy = "If one unit is one device or share, add it to kubernetes.extra_resources (for DRA, extra_drivers)."
    if hides_usage:
        message = f"Pods on {node} hold GPUs as {listed(in_use)}, which is not read, so its idle GPUs are unknown"
        remedy = "Ask the scheduler that hands out this resource which GPUs are free."
    return Finding(
        code="uncounted_accelerator",
        severity="warning",
        message=message,
        remedy=remedy,
        evidence={
            "capacity": {name: offered.get(name, 0) for name in names},
            "workloads": [*sorted(held)[:_MOST_NAMES]],
        },
    )


def gpus_missing(node: str, labelled: int, offered: int, device: Device) -> Finding:
    model = "GPUs" if device.model == UNKNOWN_MODEL else device.model
    return Finding(
        code="gpus_missing",
        severity="warning",
        message=f"{node} is labelled as having {labelled} {model}, but offers only {offered}",
        remedy="Run nvidia-smi or amd-smi on the node, and look in dmesg for a GPU that has fallen off the bus.",
        evidence={"labelled": labelled, "offered": offered},
    )


def admission_failing(node: str, refused: Mapping[str, str]) -> Finding:
    """`refused` gives the kubelet's reason for each pod."""
    reasons = sorted(set(refused.values()))
    return Finding(
        code="admission_failing",
        severity="warning",
        message=f"{node} refused its last {len(refused)} GPU pods ({listed(reasons)}) and may refuse more",
        remedy="Run kubectl describe on one of the pods, and check the device plugin. Then delete the failed pods.",
        evidence={"pods": len(refused), "reasons": [*reasons], "workloads": [*sorted(refused)[:_MOST_NAMES]]},
    )


def unread_taint_rule(node: str, rule: str) -> Finding:
    return Finding(
        code="usage_unknown",
        severity="warning",
        about=f"DeviceTaintRule/{rule}",
        message=f"The DeviceTaintRule {rule} may taint GPUs on {node}, so the idle ones are unknown",
        remedy="Select its devices by driver, pool or name. If it names a class, let gputally read deviceclasses.",
    )


def unattached_pool(name: str) -> Finding:
    return Finding(
        code="usage_unknown",
        severity="warning",
        message=f"The DRA devices of {name} belong to no one node, so the idle ones are unknown",
        remedy="Nothing is wrong with them; gputally can tell what is free only for devices that name their node.",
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
        objects, command = plural(kind), SAVE_WITH_DRA if uses_dra or kind == SLICE else SAVE
        if cluster.from_dump:
            message = f"The dump has no {objects}, so {outcome}. Save it with: {command}"
            remedy = "Or give a second file with --from, or read the cluster itself with --kubeconfig."
        else:
            message = f"The list of {objects} cannot be read, so {outcome}: {unreadable[kind]}"
            remedy = f"Let this account list and watch {objects} in all namespaces; `gputally doctor` checks it."
        return Finding(
            code=code,
            severity="info"
            if not matters
            else "error"
            if kind in (POD, CLAIM) and not cluster.from_dump
            else "warning",
            about=objects,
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
            yield lacking("dra_unreadable", RULE, "a device that a rule taints may be counted as free")
        elif cluster.from_dump and not cluster.rules and (cluster.minor_version or 0) >= _RULES_BY_DEFAULT:
            yield Finding(
                code="taint_rules_unchecked",
                severity="info",
                message="The dump has no devicetaintrules. If the cluster has any, tainted GPUs are counted as free",
                remedy="Save them too: kubectl get devicetaintrules -o json, and give that file with --from.",
            )
    for kind, cause in sorted(cluster.partial.items()):
        if kind in (NODE, POD) or (uses_dra and kind != CLASS):
            outcome = "some GPUs may be missing" if kind in (NODE, SLICE) else "idle GPUs are unknown"
            yield Finding(
                code="usage_unknown",
                severity="warning",
                about=plural(kind),
                message=f"The dump has only some of the {plural(kind)}, so {outcome}: {cause}",
                remedy=f"Save it again with an account that may list them all: {SAVE_WITH_DRA if uses_dra else SAVE}",
            )
    for kind, records in sorted(cluster.unplaced.items()):
        malformed = [(kind, name, record.fault or "") for name, record in sorted(records.items())]
        what = f"{len(malformed)} objects of kind {kind} are" if len(malformed) > 1 else f"An object of kind {kind} is"
        yield _malformed(f"{what} malformed, and no node can be named: {malformed[0][2]}", malformed, about=kind)
