"""What a cluster's records come to: the facts of its nodes, its waiting jobs, and the report on the whole."""

from collections.abc import Iterator
from datetime import datetime

from gputally.demand import WaitingJob
from gputally.facts import NodeFacts
from gputally.inventory import Observation, SourceReport
from gputally_ingest_kubernetes.api.identity import Identity, minor_version
from gputally_ingest_kubernetes.facts import findings
from gputally_ingest_kubernetes.facts.cluster import Cluster
from gputally_ingest_kubernetes.facts.hosts import Host, host_of
from gputally_ingest_kubernetes.facts.node_facts import node_facts
from gputally_ingest_kubernetes.facts.waiting_jobs import WaitingJobs
from gputally_ingest_kubernetes.records.kinds import POD, Kinds
from gputally_ingest_kubernetes.records.optional_kinds import CLUSTER_QUEUE
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings

_HOSTS_AT_A_TIME = 16
"""Several in a row cost far less than each by itself, and a question waits for no more than these."""


class ClusterObserver:
    def __init__(self, source: str, settings: Settings, *, judging: bool = False) -> None:
        self.source = source
        self.kinds = Kinds(settings.kubernetes, load_catalogue(settings), judging=judging)
        self.cluster = Cluster()
        self.identity = Identity()
        self._listed: set[str] = set()
        self._bare: set[str] = set()
        self._waiting = WaitingJobs(self.cluster, self.kinds)
        self._judging = judging
        self._hosts: dict[str, Host] = {}
        self._outdated: dict[str, NodeFacts | None] = {}

    @property
    def hosts(self) -> dict[str, Host]:
        self._update_hosts()
        return self._hosts

    def _update_hosts(self) -> None:
        for name, facts in self._outdated.items():
            if node := self.cluster.nodes.get(name):
                self._hosts[name] = host_of(self.cluster, name, node, facts)
            else:
                self._hosts.pop(name, None)
        self._outdated.clear()

    def identify(self, identity: Identity) -> None:
        self.identity = identity
        self.cluster.runs_kueue = CLUSTER_QUEUE in identity.paths
        if self.cluster.minor_version != minor_version(identity.version):
            self.cluster.minor_version = minor_version(identity.version)
            self.cluster.touched_nodes.update(self.cluster.slices_on)

    def changed_nodes(self, *, with_pod_ends: bool = True) -> Iterator[tuple[str, NodeFacts | None]]:
        """Each node that may have changed since the last call; None for one that is no longer listed.

        Without `with_pod_ends`, a node whose only change is that pods have left it is kept for a later call.
        """
        cluster = self.cluster
        touched = cluster.touched_nodes | cluster.vacated_nodes if with_pod_ends else cluster.touched_nodes
        cluster.touched_nodes, cluster.vacated_nodes = set(), cluster.vacated_nodes - touched
        for name in sorted(touched):
            facts = node_facts(cluster, self.kinds, name)
            if self._judging:
                self._outdated[name] = facts
                if len(self._outdated) >= _HOSTS_AT_A_TIME:
                    self._update_hosts()
            self._bare.discard(name)
            if facts is not None:
                self._listed.add(name)
                if not facts.devices:
                    self._bare.add(name)
                yield name, facts
            elif name in self._listed:
                self._listed.remove(name)
                yield name, None

    def changed_waiting(self) -> Iterator[tuple[str, WaitingJob | None]]:
        """The same for waiting jobs, by id."""
        return self._waiting.changes()

    def report(self, dump_time: datetime | None = None) -> SourceReport:
        raised = findings.about_source(self.cluster, bool(self._bare))
        located = [finding.model_copy(update={"source": self.source}) for finding in raised]
        return SourceReport(
            fingerprint=self.identity.fingerprint,
            version=self.identity.version,
            api_versions=self.identity.api_versions,
            degraded=any(finding.severity != "info" for finding in located),
            demand_known=self.cluster.knows_all(POD),
            from_dump=self.cluster.from_dump,
            dump_time=dump_time,
            findings=located,
        )

    def first_observation(self, dump_time: datetime | None = None) -> Observation:
        """Everything, provided that no changes have been taken yet."""
        return Observation(
            source=self.source,
            type="kubernetes",
            nodes=[facts for _, facts in self.changed_nodes() if facts],
            waiting=[job for _, job in self.changed_waiting() if job],
            report=self.report(dump_time),
        )
