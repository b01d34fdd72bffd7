"""Rules between pods: host ports, affinity, anti-affinity and topology spread."""

from collections import Counter
from collections.abc import Callable, Container, Mapping

from gputally_ingest_kubernetes.judging.context import Context
from gputally_ingest_kubernetes.judging.nodes.candidates import selected_by
from gputally_ingest_kubernetes.judging.nodes.parts import Part, Room, SpreadRule, Tally
from gputally_ingest_kubernetes.objects.policy_schema import Namespace
from gputally_ingest_kubernetes.objects.selectors import NODE_NAME, matches
from gputally_ingest_kubernetes.objects.specs import Affinity, PodTerm, Spread, required_terms, untolerated
from gputally_ingest_kubernetes.records.optional_kinds import NAMESPACE
from gputally_ingest_kubernetes.records.pod_details import labels_in
from gputally_ingest_kubernetes.records.types import PodRecord

_BATCH = 100


class Neighbours:
    def __init__(self, context: Context, room: Room, parts: list[Part]) -> None:
        self._context = context
        self._room = room
        self._parts = parts
        self._own = {name for part in parts for name in part.pods.pods.pod_names}
        self._tallies: dict[object, Tally] = {}
        self._found: dict[object, Counter[str]] = {}

    async def add_rules(self) -> None:
        for part in self._parts:
            pods = part.pods.pods
            affinity = pods.spec.affinity or Affinity()
            await self._context.pause()
            await self._ports(part)
            await self._repelled(part)
            for term in required_terms(affinity.pod_anti_affinity, pods.namespace, pods.labels):
                await self._anti_affinity(part, term)
            if terms := required_terms(affinity.pod_affinity, pods.namespace, pods.labels):
                await self._affinity(part, terms)
            spreads = [
                s for s in pods.spec.topology_spread_constraints or () if s.when_unsatisfiable == "DoNotSchedule"
            ]
            for spread in spreads:
                await self._spread(part, spread, tuple(each.topology_key for each in spreads))

    async def _ports(self, part: Part) -> None:
        for port in part.pods.spec.ports:
            await self._context.pause()
            users = [pods for other, pods in self._context.cluster.listening.items() if port.clashes(other)]
            taken, names = {node for pods in users for node in self._nodes_of(pods)}, self._room.labels(NODE_NAME)
            name = f"host port {port.port}/{port.protocol[:10]}"
            part.bar("ports", _among(names, taken), f"Its {name} is in use")
            if rivals := [each for each in self._others(part) if any(map(port.clashes, each.pods.spec.ports))]:
                tally = self._tally(port, "ports", NODE_NAME, [part])
                for rival in rivals:
                    _add(rival.avoids, tally)
                    rival.explain("ports", f"Only one of its pods can have the {name} on a node")

    async def _repelled(self, part: Part) -> None:
        """A running pod's anti-affinity binds newcomers too."""
        for term, pods in list(self._context.cluster.repelling.items()):
            await self._context.pause()
            if self._is_about(term, part):
                domains = self._counts(self._nodes_of(pods), self._room.labels(term.topology))
                cause = f"A running pod's anti-affinity keeps it out of the same {term.topology}"
                part.bar("affinity", _among(self._room.labels(term.topology), domains), cause)

    async def _anti_affinity(self, part: Part, term: PodTerm) -> None:
        labels, rule = self._room.labels(term.topology), "Its anti-affinity"
        domains = self._counts(await self._matching((term,)), labels)
        await self._context.pause()
        part.bar(
            "affinity", _among(labels, domains), f"{rule} keeps it from each {term.topology} that has {self._who(term)}"
        )
        if rivals := [each for each in self._others(part) if self._is_about(term, each)]:
            _add(part.avoids, self._tally(("matching", term), "affinity", term.topology, rivals))
            having = self._tally(("having", term), "affinity", term.topology, [part])
            for rival in rivals:
                _add(rival.avoids, having)
                rival.explain("affinity", f"{rule} allows only one of its pods in each {term.topology}")

    async def _affinity(self, part: Part, terms: tuple[PodTerm, ...]) -> None:
        """Only a pod that meets all of the terms counts. The first of a group that attracts itself goes anywhere."""
        nodes = await self._matching(terms)
        friends = [each for each in self._parts if all(self._is_about(term, each) for term in terms)]
        for term in terms:
            labels = self._room.labels(term.topology)
            cause = f"Its pod affinity wants it in the same {term.topology} as {self._who(term)}"
            counts = self._counts(nodes, labels)
            allowed = set(filter(_is_label, labels)) if friends else counts.keys()
            part.bar("affinity", _among(labels, {*labels} - allowed), cause)
            if friends:
                tally = self._tally(("joining", terms, term), "affinity", term.topology, friends)
                tally.counts = counts
                _add(part.joins, tally)
                part.explain("affinity", cause)

    async def _spread(self, part: Part, spread: Spread, keys: tuple[str, ...]) -> None:
        room, spec = self._room, part.pods.spec
        term = spread.resolved(part.pods.pods.namespace, part.pods.pods.labels)
        terms = ((),) if spread.node_affinity_policy == "Ignore" else spec.node_terms
        counted = set(await selected_by(self._context, room, terms))
        for key in keys:
            counted.difference_update(index for index, value in enumerate(room.labels(key)) if value is None)
        await self._context.pause()
        if spread.node_taints_policy == "Honor":
            counted = {index for index in counted if not untolerated(room.hosts[index].taints, spec.tolerations or [])}
        labels = room.labels(term.topology)
        part.bar("affinity", _among(labels, {None}), f"It spreads over {term.topology}, a label that nodes lack")
        await self._context.pause()
        domains = [value if index in counted else None for index, value in enumerate(labels)]
        # The scheduler counts no pod for an empty selector.
        feeders = [each for each in self._parts if term.selector and self._is_about(term, each)]
        tally = self._tally(("spread", term, frozenset(counted)), "affinity", term.topology, feeders)
        nodes = await self._matching((term,), with_leaving=False) if term.selector else Counter()
        await self._context.pause()
        tally.domains = domains
        tally.counts = dict.fromkeys((each for each in domains if each is not None), 0) | self._counts(nodes, domains)
        part.spreads.append(SpreadRule(tally, spread.max_skew, spread.min_domains or 1))
        cause = f"Its topology spread lets no {term.topology} have more than {spread.max_skew} above the emptiest"
        part.explain("affinity", cause)

    def _others(self, part: Part) -> list[Part]:
        """The parts that have a pod beside any one of this part's."""
        return [each for each in self._parts if each is not part or part.count > 1]

    def _tally(self, key: object, reason: str, topology: str, feeders: list[Part]) -> Tally:
        if key not in self._tallies:
            self._tallies[key] = Tally(reason, topology, self._room.labels(topology))
        for part in feeders:
            _add(part.feeds, self._tallies[key])
        return self._tallies[key]

    def _who(self, term: PodTerm) -> str:
        return f"a pod with {self._context.shown(', '.join(map(str, term.selector or ())) or 'any labels')}"

    def _is_about(self, term: PodTerm, part: Part) -> bool:
        return matches(term.selector, part.pods.pods.labels) and self._covers(term, part.pods.pods.namespace)

    def _covers(self, term: PodTerm, namespace: str) -> bool:
        if namespace in term.namespaces or not term.namespace_selector:
            return namespace in term.namespaces or term.namespace_selector is not None
        if found := self._context.find(NAMESPACE, Namespace, namespace):
            return matches(term.namespace_selector, found.labels)
        self._context.doubt("An affinity selects namespaces by their labels, which were not read")
        return False

    def _nodes_of(self, pods: Mapping[str, PodRecord]) -> Counter[str]:
        return Counter(pod.node for key, pod in pods.items() if pod.node and key not in self._own)

    def _counts(self, nodes: Mapping[str, int], domains: list[str | None]) -> dict[str, int]:
        counts: dict[str, int] = {}
        for name, domain in zip(self._room.labels(NODE_NAME), domains, strict=True) if nodes else ():
            if domain is not None and name is not None and name in nodes:
                counts[domain] = counts.get(domain, 0) + nodes[name]
        return counts

    async def _matching(self, terms: tuple[PodTerm, ...], *, with_leaving: bool = True) -> Counter[str]:
        """By node, the pods that meet all of the terms."""
        if (terms, with_leaving) in self._found:
            return self._found[terms, with_leaving]
        found = self._found[terms, with_leaving] = Counter[str]()
        verdicts: dict[bytes, bool] = {}
        needed = [each.values for term in terms for each in term.selector or () if each.operator == "In"]
        # Most pods can be told from the wanted ones without decoding their labels.
        sign = next((values[0].encode() for values in needed if len(values) == 1), b"")
        for namespace, pods in list(self._context.cluster.bound_in.items()):
            if not all(self._covers(term, namespace) for term in terms):
                continue
            for index, pod in enumerate(list(pods.values())):
                if not index % _BATCH:
                    await self._context.pause()
                if not (pod.bound and pod.node and (detail := pod.detail) and sign in detail.labels):
                    continue
                if detail.labels not in verdicts:
                    labels = labels_in(detail.labels)
                    verdicts[detail.labels] = all(matches(term.selector, labels) for term in terms)
                if verdicts[detail.labels] and (with_leaving or not detail.leaving):
                    found[pod.node] += 1
        return found


def _is_label(value: str | None) -> bool:
    return value is not None


def _among(labels: list[str | None], values: Container[str | None]) -> Callable[[int], bool]:
    return lambda index: labels[index] in values


def _add(tallies: list[Tally], tally: Tally) -> None:
    if tally not in tallies:
        tallies.append(tally)
