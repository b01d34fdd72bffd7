"""The KubeSchedulerConfiguration of a scheduler that packs."""

import re

from gputally.errors import InputError
from gputally.scheduling import SCHEDULER_NAME, Generated, PackingOptions
from gputally_core.views.packing import CPU_WEIGHT, GPU_WEIGHT, MEMORY_WEIGHT
from gputally_core.wording import listed
from gputally_scheduler_config import names
from gputally_scheduler_config.documents import Document, to_yaml
from gputally_scheduler_config.inventory import Inventory

USUAL_RESOURCES = ["amd.com/gpu", "nvidia.com/gpu"]
_NATIVE = re.compile(r"cpu|memory|ephemeral-storage|hugepages-[0-9]+[KMG]i")


def overrides(options: PackingOptions) -> dict[str, int]:
    given: dict[str, int] = {}
    for text in options.weight:
        resource, _, weight = text.partition("=")
        if not re.fullmatch(r"[0-9]{1,3}", weight) or not 1 <= int(weight) <= 100:
            raise InputError(f"the weight {text[:80]!r} must be RESOURCE=N, with a whole N from 1 to 100")
        if given.setdefault(resource, int(weight)) != int(weight):
            raise InputError(f"{resource[:80]!r} is given two weights")
        if not _NATIVE.fullmatch(resource):
            names.extended_resource(resource)
    return given


def weights(inventory: Inventory, options: PackingOptions) -> dict[str, int]:
    """The scheduler does not pack a resource that has no weight."""
    gpus = dict.fromkeys(inventory.resources or USUAL_RESOURCES, GPU_WEIGHT)
    return {**gpus, "cpu": CPU_WEIGHT, "memory": MEMORY_WEIGHT, **overrides(options)}


def configuration(inventory: Inventory, options: PackingOptions, lease_namespace: str = "kube-system") -> Document:
    scoring: Document = {
        "type": options.strategy,
        "resources": [{"name": name, "weight": weight} for name, weight in weights(inventory, options).items()],
    }
    if options.strategy == "RequestedToCapacityRatio":
        shape = [{"utilization": 0, "score": 0}, {"utilization": 100, "score": 10}]
        scoring["requestedToCapacityRatio"] = {"shape": shape}
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        # Under the default lease's name it would wait for ever, and log no error.
        "leaderElection": {"leaderElect": True, "resourceName": SCHEDULER_NAME, "resourceNamespace": lease_namespace},
        # In a large cluster, a sample of the nodes often lacks the one that is half full.
        "percentageOfNodesToScore": 100,
        "profiles": [
            {
                "schedulerName": SCHEDULER_NAME,
                # Either outweighs the step from one GPU in use to two.
                "plugins": {
                    "score": {"disabled": [{"name": "ImageLocality"}, {"name": "NodeResourcesBalancedAllocation"}]}
                },
                "pluginConfig": [
                    {"name": "NodeResourcesFit", "args": {"scoringStrategy": scoring}},
                    # The built-in constraints spread the pods of every Deployment, StatefulSet and Service.
                    {"name": "PodTopologySpread", "args": {"defaultingType": "List", "defaultConstraints": []}},
                ],
            }
        ],
    }


def dra_notes(inventory: Inventory) -> list[str]:
    note = (
        f"DRA devices ({listed(inventory.drivers)}) are not packed: the weights apply to extended resources, not to "
        "ResourceClaims. Pods that claim them are packed by their CPU and memory alone."
    )
    return [note] if inventory.drivers else []


def configuration_notes(inventory: Inventory, options: PackingOptions) -> list[str]:
    notes = inventory.doubts() + dra_notes(inventory)
    if not inventory.resources:
        notes.append(
            f"No node offers GPUs as an extended resource now, so {listed(USUAL_RESOURCES)} are weighed. "
            "Give any other a weight, or generate this again once the nodes are up."
        )
    if unseen := [name for name in overrides(options) if "/" in name and name not in inventory.resources]:
        notes.append(f"These have the weight that you gave, but no node offers them as GPUs now: {listed(unseen)}.")
    return notes


def config(inventory: Inventory, options: PackingOptions) -> Generated:
    text = to_yaml(configuration(inventory, options))
    return Generated(source=inventory.source.name, text=text, notes=configuration_notes(inventory, options))
