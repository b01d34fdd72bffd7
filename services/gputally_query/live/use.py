"""Adds to an answer how busy its jobs are now. Node snapshots leave that out, since it changes all the time."""

import asyncio
from collections import defaultdict
from typing import TypeVar

from gputally.availability import NodeSnapshot
from gputally.jobs import Job, JobFilter, JobPage
from gputally_core.views.jobs import JobList
from gputally_query.live.subscription import Subscription
from gputally_runtime.messaging.measurements import NodeUse, use_now

Node = TypeVar("Node", bound=NodeSnapshot)


async def node_with_use(subscription: Subscription, node: Node) -> Node:
    return _with_use(node, await _ask(subscription, node.source, {node.node}))


async def jobs_with_use(subscription: Subscription, page: JobPage) -> JobPage:
    site, names = subscription.site, defaultdict[str, set[str]](set)
    for job in page.jobs:
        if job.utilisation is None:
            names[job.source].update(job.nodes)
    uses = await asyncio.gather(*(_ask(subscription, source, nodes) for source, nodes in names.items()))
    rows: dict[tuple[str, str], Job] = {}
    for source, use in zip(names, uses, strict=True):
        if use:
            shown = JobList(source, JobFilter(), site.catalogue)
            nodes = [_with_use(n, use) for n in site.known_nodes(page.as_of, source) or () if n.node in names[source]]
            rows |= {(source, name): shown.running_row(name, held) for name, held in shown.running(nodes).items()}
    jobs = [
        job.model_copy(update={"utilisation": row.utilisation})
        if job.nodes and job.utilisation is None and (row := rows.get((job.source, job.job)))
        else job
        for job in page.jobs
    ]
    return page.model_copy(update={"jobs": jobs})


async def _ask(subscription: Subscription, source: str, nodes: set[str]) -> NodeUse:
    snapshot = subscription.site.sources.get(source)
    wanted = nodes and subscription.connected and snapshot and snapshot.measured and snapshot.status != "stale"
    return await use_now(subscription.connection, source, nodes) if wanted else {}


def _with_use(node: Node, use: NodeUse) -> Node:
    if not (node.facts and (by_id := use.get(node.node))):
        return node
    holders = [h.model_copy(update={"utilisation": by_id.get(h.id, h.utilisation)}) for h in node.facts.holders]
    return node.model_copy(update={"facts": node.facts.model_copy(update={"holders": holders})})
