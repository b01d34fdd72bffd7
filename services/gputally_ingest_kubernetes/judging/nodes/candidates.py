"""The nodes that a pod could ever run on, and what keeps it from each of them now."""

import re
from collections import Counter

from gputally.facts import Taint
from gputally_core.wording import counted, listed
from gputally_ingest_kubernetes.facts.hosts import PODS
from gputally_ingest_kubernetes.judging.admission import Admitted
from gputally_ingest_kubernetes.judging.context import Context, StoppedError
from gputally_ingest_kubernetes.judging.nodes.parts import CLAIMED, Part, Room, reason_for
from gputally_ingest_kubernetes.judging.wording import amount_of, nearest
from gputally_ingest_kubernetes.objects.selectors import NODE_NAME, Alternatives, Requirement
from gputally_ingest_kubernetes.objects.specs import Spec, Toleration, untolerated
from gputally_ingest_kubernetes.records.kinds import POD

_PARTS_OF_A_CARD = re.compile(r"/(gpumem|gpucores|vgpu-memory|vgpu-cores|priority)")
"""HAMi's and Volcano's schedulers hand these out themselves; no node offers them."""
_CORDON = Taint(key="node.kubernetes.io/unschedulable")
_GPU_TAINT = "; Kubernetes adds this toleration only where the plugin ExtendedResourceToleration is on"


async def selected_by(context: Context, room: Room, terms: Alternatives) -> list[int]:
    found: set[int] = set()
    for term in terms:
        hosts = list(range(len(room.hosts)))
        for each in term:
            labels = room.labels(each.key)
            good: set[str | None] = {*each.values} if each.operator == "In" else set(filter(each.accepts, set(labels)))
            hosts = [index for index in hosts if labels[index] in good]
            await context.pause()
        if len(terms) == 1:
            return hosts
        found.update(hosts)
    return sorted(found)


async def part_of(context: Context, room: Room, pods: Admitted) -> Part:
    if not (hosts := await selected_by(context, room, pods.spec.node_terms)):
        raise StoppedError("selector", await _no_match(context, room, pods.spec.node_terms), len(room.hosts))
    needs = {PODS: 1}
    for name, amount in sorted(pods.requests.items(), key=lambda each: "/" in each[0]):
        if _PARTS_OF_A_CARD.search(name):
            context.doubt(f"{name[:100]} is handed out by a scheduler for shared GPUs, and was not checked")
        else:
            needs[name] = amount
    return Part(pods, pods.pods.count, hosts, needs)


async def narrow(context: Context, room: Room, part: Part) -> None:
    """Leaves the nodes that have enough of its devices when empty, and notes which of them are closed to it."""
    for name, amount in reversed(part.needs.items()):
        await context.pause()
        if reason_for(name) == "busy":
            sizes = room.of(name, "empty")
            if not (enough := [index for index in part.hosts if sizes[index] >= amount]):
                raise _too_large(room, part, name)
            part.hosts = enough
    hosts, spec = room.hosts, part.pods.spec
    await context.pause()
    _bar_tainted(room, part)
    await context.pause()
    passes_cordon = not untolerated([_CORDON], tolerations_of(spec))
    unusual = {*room.having("blocked"), *room.having("doubtful"), *room.having("most_per_pod")}
    for index in unusual.intersection(part.hosts):
        host = hosts[index]
        if host.blocked and not (host.blocked == "cordoned" and passes_cordon):
            part.bars.setdefault("unavailable", set()).add(index)
            part.explain("unavailable", "cordoned" if host.blocked == "cordoned" else "not Ready")
        if host.doubtful:
            part.bars.setdefault("unknown", set()).add(index)
        if any(part.needs.get(name, 0) > most > 0 for name, most in host.most_per_pod.items()):
            part.bars.setdefault("share_limit", set()).add(index)
            part.explain("share_limit", "One pod cannot get that many shares of the GPUs there")
    if not context.cluster.knows_all(POD):
        part.bars["unknown"] = set(part.hosts)


def tolerations_of(spec: Spec) -> list[Toleration]:
    """A pod that names its node goes past the scheduler."""
    return [*(spec.tolerations or ()), *([Toleration(None, "Exists", None, "NoSchedule")] if spec.node_name else ())]


def _bar_tainted(room: Room, part: Part) -> None:
    sorts, tolerations = room.column("taints", lambda host: id(host.taints)), tolerations_of(part.pods.spec)
    examples = dict(zip(sorts, room.hosts, strict=True))
    alike: dict[int, list[int]] = {sort: [] for sort, host in examples.items() if untolerated(host.taints, tolerations)}
    for index in part.hosts if alike else ():
        if sorts[index] in alike:
            alike[sorts[index]].append(index)
    for hosts in filter(None, alike.values()):
        for taint in untolerated(room.hosts[hosts[0]].taints, tolerations):
            # Kubernetes puts these on a node that is cordoned or unwell.
            reason = "unavailable" if taint.key.startswith("node.kubernetes.io/") else "tainted"
            part.bars.setdefault(reason, set()).update(hosts)
            if reason == "unavailable" and not room.hosts[hosts[0]].blocked:
                part.explain(reason, f"tainted {taint.label}")


def taints_in_words(room: Room, part: Part, hosts: list[int]) -> str:
    tolerations = tolerations_of(part.pods.spec)
    sets = Counter(tuple(untolerated(room.hosts[index].taints, tolerations)) for index in hosts[:200])
    taints = min(sets, key=lambda each: (len(each), -sets[each]), default=())
    names = listed(f"{taint.label}:{taint.effect}" for taint in taints)
    hint = _GPU_TAINT if any(taint.key in part.needs for taint in taints) else ""
    return f"It does not tolerate the taint {names}: add that toleration if those nodes are meant for you{hint}"


def _too_large(room: Room, part: Part, resource: str) -> StoppedError:
    sizes, nodes = room.of(resource, "empty"), len(part.hosts)
    selects = nodes < len(room.hosts) and part.pods.spec.node_terms != ((),)
    if largest := max(sizes[index] for index in part.hosts):
        need = f"A pod needs {amount_of(resource, part.needs[resource])} on one node"
        return StoppedError("too_large", f"{need}, but the largest{' that it selects' * selects} has {largest}", nodes)
    if selects and any(sizes):
        selector = " or ".join(listed(map(str, term)) for term in part.pods.spec.node_terms[:3])
        return StoppedError("selector", f"It selects {selector}, and no such node has {resource}", nodes)
    offered = sorted({name for host in room.hosts for name, amount in host.size.items() if amount and "/" in name})
    near = None if CLAIMED in resource else nearest(resource, offered)
    hint = f"; did you mean {near}?" if near and near != resource else f"; there are {listed(offered)}" * bool(offered)
    return StoppedError("other_type", f"No node has {resource[:253]}{hint}", nodes)


async def _no_match(context: Context, room: Room, terms: Alternatives) -> str:
    if not terms:
        return "Its node affinity has no term with a requirement, so no node matches it"
    others = f". Nor does any node meet its {counted(len(terms) - 1, 'other term')}" if len(terms) > 1 else ""
    for each in terms[0]:
        if not await selected_by(context, room, ((each,),)):
            fixed = corrected(room, each)
            values = sorted(set(filter(None, room.labels(each.key))))
            lack = (
                "has that value" if values and each.operator == "In" else "meets that" if values else "has that label"
            )
            hint = f"; the values are {listed(values)}" if values and each.key != NODE_NAME else ""
            if fixed:
                hint = f"; did you mean {fixed if fixed.key != each.key else fixed.values[0]}?"
            return f"It selects {each}{others}. No node {lack}{hint}"
    return f"It selects {listed(map(str, terms[0]), 6)}, and no node meets all of that at once{others}"


def corrected(room: Room, given: Requirement) -> Requirement | None:
    """What a requirement that no node meets was probably meant to be."""
    key: str | None = given.key
    if not any(room.labels(given.key)):
        key = nearest(given.key, {key for host in room.hosts[:: len(room.hosts) // 100 + 1] for key in host.labels})
    if key is None or given.operator != "In":
        return given._replace(key=key) if key and key != given.key else None
    values = set(filter(None, room.labels(key)))
    value = next(filter(None, (nearest(each, values) for each in given.values[:5])), None)
    return Requirement(key, "In", (value,)) if value else None
