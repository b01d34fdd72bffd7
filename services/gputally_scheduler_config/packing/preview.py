"""How fragmented a cluster is, and how it would be had its present workload been packed."""

from gputally.availability import NodeSnapshot
from gputally.facts import NodeFacts
from gputally.scheduling import GroupPreview, PackingOptions, Preview, SizeFragmentation
from gputally_core.rules import Rules
from gputally_core.states.tally import tally
from gputally_core.views.fragmentation import Fragments, fragments, is_whole
from gputally_core.views.packing import repack
from gputally_core.wording import counted
from gputally_scheduler_config.inventory import Inventory
from gputally_scheduler_config.packing.config import dra_notes, weights
from gputally_schedulers.table import traits_of


def preview(inventory: Inventory, options: PackingOptions) -> Preview:
    nodes = [node for node in inventory.nodes if node.groups]
    changed, holders = repack(nodes, weights(inventory, options))
    packed = [_counted_again(node, changed[node.node]) if node.node in changed else node for node in nodes]
    after = fragments(packed)
    groups = [_compare(now, after[key]) for key, now in fragments(nodes).items()]
    return Preview(
        source=inventory.source.name,
        status=inventory.source.status,
        as_of=inventory.as_of,
        valid_until=inventory.source.valid_until,
        simulated=inventory.source.simulated,
        strategy=options.strategy,
        nodes=len(nodes),
        whole_nodes_free=sum(map(is_whole, nodes)),
        whole_nodes_free_if_packed=sum(map(is_whole, packed)),
        holders_packed=holders,
        groups=sorted(groups, key=lambda group: (-group.total, group.label, group.tier)),
        caveats=_caveats(inventory, nodes),
    )


def _counted_again(node: NodeSnapshot, facts: NodeFacts) -> NodeSnapshot:
    job = node.smallest_job
    rules = Rules(smallest_cpu=f"{job.cpu_milli}m", smallest_memory=str(job.memory_bytes))
    return tally(node.source, traits_of("kubernetes"), facts, rules, node.as_of)


def _compare(now: Fragments, packed: Fragments) -> GroupPreview:
    return GroupPreview(
        **now.groups[0].model_dump(include={"vendor", "model", "memory_gb", "kind", "profile", "tier"}),
        nodes=len(now.groups),
        total=now.count("total"),
        free=now.count("free"),
        reserved=now.count("reserved"),
        stranded=now.count("stranded"),
        stranded_if_packed=packed.count("stranded"),
        whole_nodes_free=now.whole_nodes,
        whole_nodes_free_if_packed=packed.whole_nodes,
        sizes=[
            SizeFragmentation(
                gpus=size,
                jobs=now.jobs(size),
                unusable=now.unusable(size),
                jobs_if_packed=packed.jobs(size),
                unusable_if_packed=packed.unusable(size),
            )
            for size in now.job_sizes
        ],
    )


def _caveats(inventory: Inventory, nodes: list[NodeSnapshot]) -> list[str]:
    caveats = inventory.doubts() + dra_notes(inventory)
    if unknown := sum(any(group.unknown for group in node.groups) for node in nodes):
        caveats.append(f"The use of {counted(unknown, 'node')} is not known, so nothing there is free or was moved.")
    return [
        *caveats,
        "Pods were moved only among nodes with the same GPUs and dedicating taints. Their selectors, affinities and "
        "volumes were not checked, and pods without GPUs stayed where they are.",
        "Packing keeps whole nodes free. It moves no running pod, and does not raise how many GPUs can be allocated.",
    ]
