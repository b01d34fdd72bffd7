"""Joins a snapshot's nodes, jobs, partitions and reservations."""

from collections import Counter
from contextlib import suppress
from functools import cached_property

from gputally_core.catalogue.models import Catalogue
from gputally_ingest_slurm.cluster.access import Access
from gputally_ingest_slurm.cluster.gpus import gpus_of, taken
from gputally_ingest_slurm.cluster.node_state import BLOCKING, HARMLESS, WORKING, Doubt, NodeState, Share
from gputally_ingest_slurm.output import notation
from gputally_ingest_slurm.output.policy import JOBS, Object, Qos
from gputally_ingest_slurm.output.records import Job, Node, number, words
from gputally_ingest_slurm.output.snapshot import Snapshot
from gputally_ingest_slurm.settings import SlurmSettings

HOLDING = ("RUNNING", "SUSPENDED", "CONFIGURING", "STOPPED", "SIGNALING", "RESIZING")
NOT_READY = {
    *("JobHeldUser", "JobHeldAdmin", "JobHoldMaxRequeue", "BeginTime", "Dependency", "DependencyNeverSatisfied"),
    "JobArrayTaskLimit",
}
"""Reasons for which a job would not start on an empty cluster either."""
_SAVING_SECONDS = 5


class Cluster:
    def __init__(
        self, snapshot: Snapshot, now: int, settings: SlurmSettings, catalogue: Catalogue, *, hide_names: bool
    ) -> None:
        self.hide_names = hide_names
        self.snapshot, self.now, self.settings, self.catalogue = snapshot, now, settings, catalogue
        self.access = Access(snapshot, settings)
        self.nodes: dict[str, NodeState] = {}
        """Only those with GPUs."""
        self.unreadable_nodes: list[Object] = list(snapshot.malformed.get("nodes", ()))
        self.unreadable_jobs = len(snapshot.malformed.get("jobs", ()))
        self.waiting: list[Job] = []
        self.running: list[Job] = []
        for node in snapshot.nodes.values():
            try:
                self._add_node(node)
            except ValueError:
                self.unreadable_nodes.append({"name": node.name, "gres": node.gres})
        for job in snapshot.jobs.values():
            try:
                if (state := job.state) == "PENDING":
                    self._add_waiting(job)
                elif state in HOLDING:
                    self._add_running(job)
            except ValueError:
                self.unreadable_jobs += 1
        for reservation in snapshot.reservations.values():
            for name in reservation.nodes & self.nodes.keys():
                self.nodes[name].reservations.append(reservation)
        if snapshot.config and snapshot.config.has("SchedulerType", "builtin"):
            self._keep_strict_order()
        for each in self.nodes.values():
            self._settle(each)

    def _add_node(self, node: Node) -> None:
        gres = node.gres
        if "INVALID_REG" in node.state:
            gres = _as_configured(node)
        if not (gpus := gpus_of(gres, words(node.features), self.catalogue)):
            return
        names, known = words(node.partitions), self.snapshot.partitions
        blocked = (
            None if HARMLESS.issuperset(node.state) else next((BLOCKING[f] for f in BLOCKING if f in node.state), None)
        )
        used = taken(node.gres_used or "", gpus).counts
        partitions = [known[name] for name in names if name in known]
        self.nodes[node.name] = NodeState(node, gpus, partitions, blocked, self._doubt(node, names), used)

    def _doubt(self, node: Node, partitions: tuple[str, ...]) -> Doubt | None:
        if not any(each.name == "gpu" for each in notation.gres(node.gres_used or "")):
            return "usage", ""
        if any(each.name == "gpu" and not each.consumed for each in notation.gres(node.gres)):
            return "state", "no_consume"
        if odd := [flag for flag in node.state if flag not in HARMLESS and flag not in BLOCKING]:
            return "state", odd[0][:40]
        if WORKING.isdisjoint(node.state):
            return "state", "+".join(node.state)[:40] or "that is empty"
        missing = [name for name in partitions if name not in self.snapshot.partitions]
        if missing or not self.snapshot.whole("partitions"):
            return "partitions", "".join(missing[:1])
        return ("reservations", "") if "reservations" in self.snapshot.malformed else None

    def _add_running(self, job: Job) -> None:
        self.running.append(job)
        names, details = notation.hosts(job.nodes or ""), job.gres_detail or ()
        # Nodes on which the job has no gres are left out of the details, which then cannot be told apart.
        placed = len(details) == len(names)
        for at, name in enumerate(names):
            if state := self.nodes.get(name):
                state.shares.append(Share(job, len(names), taken(details[at], state.gpus) if placed else None))

    def _add_waiting(self, job: Job) -> None:
        self.waiting.append(job)
        if job.scheduled_nodes and job.state_reason not in NOT_READY and (start := number(job.start_time)):
            for name in notation.hosts(job.scheduled_nodes):
                if state := self.nodes.get(name):
                    state.plans.append((start, job))

    def _keep_strict_order(self) -> None:
        """Without the backfill scheduler, nothing passes the job at the head of a partition's queue."""
        heads = {name: job for job in self.waiting if job.state_reason == "Resources" for name in words(job.partition)}
        for state in self.nodes.values():
            state.plans += [(self.now, heads[each.name]) for each in state.partitions if each.name in heads]

    def _settle(self, state: NodeState) -> None:
        """Nodes and jobs are read a moment apart, so the larger use counts."""
        shares = [share.gpus for share in state.shares if share.gpus]
        shared = Counter(at for at, _ in frozenset().union(*(each.shared for each in shares)))
        for at, gpus in enumerate(state.gpus):
            held = sum(each.whole[at] for each in shares) + shared[at]
            state.used[at] = min(gpus.total, max(state.used[at], held))
        if "PLANNED" in state.node.state and not state.plans and not self.sees_all_jobs:
            state.doubt = state.doubt or ("plans", "")

    def hides(self, kind: str) -> bool:
        """Whether PrivateData is known to keep other people's from this reader."""
        config, reader = self.snapshot.config, self.snapshot.reader
        if not config or not config.has("PrivateData", kind) or self.settings.is_operator:
            return False
        return reader != "root" and reader not in [name.partition("(")[0] for name in config.words("SlurmUser")]

    @cached_property
    def sees_all_jobs(self) -> bool:
        """Without slurm.conf, use that no listed job explains shows that some are hidden."""
        if not self.snapshot.whole("jobs") or self.unreadable_jobs or self.hides("jobs"):
            return False
        if self.snapshot.config:
            return True
        unexplained = {name for name, each in self.nodes.items() if _has_unlisted_jobs(each)}
        read_at = self.snapshot.nodes_time or self.now - _SAVING_SECONDS
        for job in self.snapshot.jobs.values() if unexplained else ():
            if job.state not in HOLDING and ("COMPLETING" in job.job_state or number(job.end_time) >= read_at):
                with suppress(ValueError):
                    unexplained.difference_update(notation.hosts(job.nodes or ""))
        return not unexplained

    @cached_property
    def largest_node(self) -> int:
        return max((sum(each.total for each in state.gpus) for state in self.nodes.values()), default=0)

    @cached_property
    def preempted_everywhere(self) -> set[str]:
        sets = {tuple(state.partitions) for state in self.nodes.values()}
        said = [(each.name, self.access.is_preempted(each, list(beside))) for beside in sets for each in beside]
        return {name for name, _ in said} - {name for name, is_preempted in said if not is_preempted}

    @cached_property
    def owner_of(self) -> dict[str, str]:
        """By partition, a project under which its nodes are prioritized."""
        owners = {name: self.access.owners(each) for name, each in self.snapshot.partitions.items()}
        return {name: found[0] for name, found in owners.items() if found}

    def used_under(self, qos: Qos, by: str = "") -> dict[str, int] | None:
        """What running jobs hold under a QOS: all of them, or those of "user NAME" or "account NAME"."""
        if qos.used is not None:
            return qos.used.get(by, {})
        return self._usage.get((qos.name, by), {}) if self.sees_all_jobs else None

    @cached_property
    def _usage(self) -> dict[tuple[str, str], Counter[str]]:
        usage: dict[tuple[str, str], Counter[str]] = {}
        for job in self.running:
            partition = self.snapshot.partitions.get(job.partition)
            for qos in {job.qos or "", partition.qos if partition else ""} - {""}:
                for by in ("", f"user {job.user}", f"account {job.account}"):
                    usage.setdefault((qos, by), Counter()).update({**notation.tres(job.tres_alloc_str or ""), JOBS: 1})
        return usage


def _has_unlisted_jobs(state: NodeState) -> bool:
    if not state.shares:
        return bool(state.node.alloc_cpus)
    held = [sum(share.gpus.counts) for share in state.shares if share.gpus]
    return len(held) == len(state.shares) and sum(held) < sum(state.used)


def _as_configured(node: Node) -> str:
    """A node that registers too few GPUs has its gres lowered, and only its TRES keep the full count."""
    found = [each for each in notation.gres(node.gres) if each.name == "gpu"]
    lost = notation.tres(node.tres or "").get("gres/gpu", 0) - sum(each.amount for each in found)
    name = f":{found[0].type}" if len(found) == 1 and found[0].type else ""
    return f"{node.gres},gpu{name}:{lost}" if lost > 0 else node.gres
