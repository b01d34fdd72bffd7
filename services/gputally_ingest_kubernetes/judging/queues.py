"""Whether a queue would let the job through to the scheduler. Only Kueue's are read."""

from collections import Counter
from dataclasses import replace

from msgspec.structs import replace as changed

from gputally.facts import Taint
from gputally_core.wording import counted
from gputally_ingest_kubernetes.judging.admission import Admitted
from gputally_ingest_kubernetes.judging.cohorts import Key, QuotaTree
from gputally_ingest_kubernetes.judging.context import UNLIMITED, Context, StoppedError
from gputally_ingest_kubernetes.judging.wording import amount_of, figure
from gputally_ingest_kubernetes.objects import policy_schema as policy
from gputally_ingest_kubernetes.objects.selectors import matches, selector_of
from gputally_ingest_kubernetes.objects.specs import Amounts, untolerated
from gputally_ingest_kubernetes.records import optional_kinds as kinds
from gputally_ingest_kubernetes.records.types import ControllerRecord
from gputally_ingest_kubernetes.workloads.types import Workload

_SCHEDULERS_WITH_QUEUES = {
    "volcano": "Volcano",
    "kai-scheduler": "KAI",
    "runai-scheduler": "Run:ai",
    "yunikorn": "YuniKorn",
}
_ONE_BY_ONE = ("Pod", "Deployment", "ReplicaSet")
"""Kueue admits each of their pods by itself, so they may get different flavors."""
_UNMANAGED = ("kube-system", "kueue-system")


def _stop(message: str, *, passing: bool = False) -> StoppedError:
    return StoppedError("queue", message, passing=passing)


class Queues:
    """For one job. The quota that one of its workloads takes is gone for the next."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._tree: QuotaTree | None = None
        self._taken: Counter[tuple[str, Key]] = Counter()

    @property
    def copies(self) -> int:
        tree = self._tree
        return min((1 + tree.available(*at) // n for at, n in self._taken.items() if tree), default=UNLIMITED)

    async def admit(self, workload: Workload, admitted: list[Admitted]) -> list[Admitted]:
        """The pods, with the selectors and tolerations of their flavors."""
        context = self._context
        for each in admitted:
            _check_scheduler(context, each)
        held = [each for each in admitted if not each.pods.pod_names or each.spec.scheduling_gates]
        if workload.past_queue or not held or not (name := self._queue_name(workload)):
            if workload.suspended:
                raise _stop(f"The {workload.kind} is suspended or paused, and no queue will start it")
            return admitted
        local = context.require(kinds.LOCAL_QUEUE, policy.Queue, name, workload.namespace, reason="queue")
        queue = local and context.require(kinds.CLUSTER_QUEUE, policy.Queue, local.spec.cluster_queue, reason="queue")
        if not (local and queue):
            return admitted
        if self._tree is None:
            members = context.every(kinds.CLUSTER_QUEUE, policy.Queue)
            self._tree = QuotaTree(members, context.every(kinds.COHORT, policy.Queue) if queue.spec.parent else [])
        _check_open(context, workload, local, queue, self._tree)
        _check_order(context, workload, queue, held)
        flavored = [each for each in admitted if each not in held]
        for each in held:
            left = each.pods.count
            while left:
                await context.pause()
                flavored.append(self._assign(self._tree, queue, each, left, workload.kind in _ONE_BY_ONE))
                left -= flavored[-1].pods.count
        if queue.spec.admission_checks or queue.spec.admission_checks_strategy:
            context.doubt(f"The ClusterQueue {queue.metadata.name} has admission checks, which decide later")
        return flavored

    def _queue_name(self, workload: Workload) -> str | None:
        context, labels = self._context, workload.labels
        if workload.kind == "Deployment":
            labels = workload.pod_sets[0].labels | labels
        name, installed = labels.get(kinds.QUEUE_LABEL), context.cluster.policies.within(kinds.CLUSTER_QUEUE)
        if workload.namespace in _UNMANAGED:
            return None
        if not context.knows(kinds.LOCAL_QUEUE):
            if installed or not context.cluster.from_dump:
                context.unchecked[kinds.LOCAL_QUEUE] = None
        elif name and not installed and context.knows(kinds.CLUSTER_QUEUE) and not context.cluster.runs_kueue:
            context.caveat("It names a Kueue queue, but this cluster has no Kueue")
            return None
        has_default = "default" in context.cluster.policies.within(kinds.LOCAL_QUEUE, workload.namespace)
        return name or ("default" if has_default else None)

    def _assign(self, tree: QuotaTree, queue: policy.Queue, pods: Admitted, count: int, singly: bool) -> Admitted:
        """As many of them as get the same flavors: all, unless they are admitted `singly`."""
        name, groups = queue.metadata.name, queue.spec.resource_groups or []
        covered = {resource for group in groups for resource in group.covered_resources}
        needs = pods.requests | ({"pods": 1} if "pods" in covered else {})
        if uncovered := next((resource for resource in needs if resource not in covered), None):
            raise _stop(f"The ClusterQueue {name} has no quota for {uncovered}, so it admits no job that requests it")
        if pods.spec.resource_claims:
            self._context.doubt("Kueue's quota for claimed devices is in its configuration, which was not read")
        chosen: dict[Key, int] = {}
        for group in groups:
            if wanted := {resource: needs[resource] for resource in group.covered_resources if resource in needs}:
                flavor, spec = self._flavor(tree, queue, group, pods, wanted, 1 if singly else count)
                chosen |= {(flavor, resource): amount for resource, amount in wanted.items()}
                selector = (pods.spec.node_selector or {}) | (spec.node_labels or {})
                tolerations = [*(pods.spec.tolerations or ()), *(spec.tolerations or ())]
                pods = pods.with_spec(changed(pods.spec, node_selector=selector, tolerations=tolerations))
                self._context.caveat(f"Kueue would give it the flavor {flavor} of the ClusterQueue {name}")
        count = min([count, *(tree.available(name, key) // amount for key, amount in chosen.items())])
        for key, amount in chosen.items():
            tree.take(name, key, amount * count)
            self._taken[name, key] += amount * count
        return replace(pods, pods=replace(pods.pods, count=max(1, count)))

    def _flavor(
        self,
        tree: QuotaTree,
        queue: policy.Queue,
        group: policy.ResourceGroup,
        pods: Admitted,
        each: Amounts,
        count: int,
    ) -> tuple[str, policy.FlavorSpec]:
        name, fitting, lacks, misfits, passing = queue.metadata.name, [], [], [], False
        for flavor in (given.name for given in group.flavors):
            found = self._context.require(kinds.FLAVOR, policy.ResourceFlavor, flavor, reason="queue")
            spec = found.spec if found else policy.FlavorSpec()
            needs = {(flavor, resource): amount * count for resource, amount in each.items()}
            if misfit := _misfit(spec, pods):
                misfits.append(f"{flavor} {misfit}")
            elif short := [key for key, amount in needs.items() if amount > tree.available(name, key)]:
                key = max(short, key=lambda key: "/" in key[1])
                lacks.append(_lack(tree, name, key, needs[key]))
                passing |= all(needs[key] <= tree.available(name, key, empty=True) for key in short)
            else:
                fitting.append((any(amount > tree.own(name, key) for key, amount in needs.items()), flavor, spec))
        if queue.spec.flavor_fungibility.when_can_borrow == "TryNextFlavor":
            fitting.sort(key=lambda choice: choice[0])
        if fitting:
            return fitting[0][1:]
        if not lacks:
            raise _stop(f"No flavor of the ClusterQueue {name} suits it: {'; '.join(misfits[:4])}")
        if {queue.spec.preemption.reclaim_within_cohort, queue.spec.preemption.within_cluster_queue} != {"Never"}:
            self._context.caveat(f"The ClusterQueue {name} may preempt other jobs for it, which was not counted")
        together = ". All of these pods must fit in one flavor" if len(lacks) > 1 and count > 1 else ""
        raise _stop(f"The ClusterQueue {name} {', and '.join(lacks[:4])}{together}", passing=passing)


def _lack(tree: QuotaTree, queue: str, key: Key, needed: int) -> str:
    flavor, resource = key
    if needed > (most := tree.available(queue, key, empty=True)):
        lack = f"can never get more than {amount_of(resource, most)}"
    else:
        lack = f"has {amount_of(resource, tree.available(queue, key))} left"
    return f"{lack} of the flavor {flavor} ({figure(resource, needed)} needed)"


def _misfit(flavor: policy.FlavorSpec, pods: Admitted) -> str | None:
    """Only the labels that the flavor has are compared."""
    taints = (Taint(key=t.key, value=str(t.value or ""), effect=t.effect or "") for t in flavor.node_taints or ())
    if barring := untolerated(taints, [*(pods.spec.tolerations or ()), *(flavor.tolerations or ())]):
        return f"has the taint {barring[0].label}"
    labels = flavor.node_labels or {}
    if any(matches(tuple(each for each in term if each.key in labels), labels) for term in pods.spec.node_terms):
        return None
    return f"is for nodes with {', '.join(f'{key}={value}' for key, value in labels.items())}"


def _check_scheduler(context: Context, pods: Admitted) -> None:
    for gate in pods.spec.scheduling_gates or ():
        if not gate.name.startswith(kinds.KUEUE):
            raise _stop(f"It has the scheduling gate {context.shown(gate.name)}, and waits until that is removed")
    name = pods.spec.scheduler_name or "default-scheduler"
    if title := _SCHEDULERS_WITH_QUEUES.get(name):
        context.doubt(f"{title} schedules this job, and its queue was not checked")
    elif name != "default-scheduler" and name not in context.cluster.placed_by:
        context.doubt(f"It asks for the scheduler {name[:63]}, which has placed no pod here and may not exist")
    elif name != "default-scheduler":
        context.caveat(f"The scheduler {name[:63]} was taken to follow the default scheduler's rules")


def _check_open(
    context: Context, workload: Workload, local: policy.Queue, queue: policy.Queue, tree: QuotaTree
) -> None:
    name = queue.metadata.name
    for what, each in ((f"LocalQueue {context.shown(local.metadata.name)}", local), (f"ClusterQueue {name}", queue)):
        if each.spec.stop_policy not in (None, "None"):
            raise _stop(f"The {what} is stopped (stopPolicy: {each.spec.stop_policy}), and admits nothing")
    for condition in queue.status.conditions or ():
        if condition.type == "Active" and not condition.is_true:
            raise _stop(f"The ClusterQueue {name} is not active: {(condition.message or '')[:300]}")
    if tree.has_cycle(name):
        raise _stop(f"The cohorts of the ClusterQueue {name} form a cycle, so it admits nothing")
    if (selector := selector_of(queue.spec.namespace_selector)) is None:
        raise _stop(f"The ClusterQueue {name} has no namespaceSelector, so it admits no namespace")
    found = selector and context.require(kinds.NAMESPACE, policy.Namespace, workload.namespace, reason="refused")
    if found and not matches(selector, found.labels):
        rule = f"admits only namespaces with {', '.join(map(str, selector))}"
        raise _stop(f"The ClusterQueue {name} {rule}, and {workload.namespace} is not one")
    for record in _own_records(context, workload):
        if not record.active:
            raise _stop("Its Kueue Workload is deactivated: set its spec.active to true")
        if record.reserved:
            raise _stop(f"It has its quota, and waits for the admission checks of the ClusterQueue {name}")


def _own_records(context: Context, workload: Workload) -> list[ControllerRecord]:
    named = context.cluster.named.get(f"{workload.namespace}/{workload.name}", {}) if workload.exists else {}
    return [each for each in named.values() if isinstance(each, ControllerRecord) and each.kind == kinds.WORKLOAD]


def _check_order(context: Context, workload: Workload, queue: policy.Queue, pods: list[Admitted]) -> None:
    """StrictFIFO admits nothing from behind the head of the queue."""
    name, own = queue.metadata.name, _own_records(context, workload)
    priority = own[0].priority if own else pods[0].spec.priority or 0
    if not own and (named := workload.labels.get(f"{kinds.KUEUE}/priority-class")):
        found = context.require(kinds.QUEUE_PRIORITY, policy.PriorityClass, named, reason="queue")
        priority = found.value if found else priority
    if queue.spec.queueing_strategy != "StrictFIFO":
        return
    if not context.knows(kinds.WORKLOAD) and queue.status.pending_workloads:
        context.doubt(f"The ClusterQueue {name} admits in strict order, and the jobs that wait in it were not read")
    since, ahead = own[0].since if own else None, 0
    for key, waiting in context.cluster.queued.items():
        namespace, _, local_name = key.partition("/")
        local = context.find(kinds.LOCAL_QUEUE, policy.Queue, local_name, namespace)
        if local and local.spec.cluster_queue == name and local.spec.stop_policy in (None, "None"):
            for other in waiting.values():
                earlier = not own or bool(since and other.since and other.since < since)
                ahead += other.priority > priority or (other.priority == priority and earlier)
    if ahead:
        order = f"admits in strict order (StrictFIFO), with {counted(ahead, 'job')} ahead"
        raise _stop(f"The ClusterQueue {name} {order}", passing=True)
