"""Polls a live collector, and works out again only the machines whose ads have changed."""

import asyncio
import gc
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gputally.errors import UnreachableError
from gputally.facts import NodeFacts
from gputally.inventory import SourceReport
from gputally_ingest_htcondor.classads.attributes import Attributes, seconds, text, version_of
from gputally_ingest_htcondor.matching.places import SlotKey
from gputally_ingest_htcondor.pool import queries
from gputally_ingest_htcondor.pool.bindings import Bindings, decoded
from gputally_ingest_htcondor.pool.restarts import Life, Recovery
from gputally_ingest_htcondor.slots import findings
from gputally_ingest_htcondor.slots.ads import PARENT_ROLES, Ad, AdReader, is_parent
from gputally_ingest_htcondor.slots.idle import IdleJobs, any_measured
from gputally_ingest_htcondor.slots.machines import is_overdue, machine_facts
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings, SourceSpec

_DAEMON_RETRY_SECONDS = 600
_MANY_OBJECTS = 5000


@dataclass(frozen=True)
class Poll:
    nodes: dict[str, NodeFacts]
    """A machine that has not changed keeps the same object."""
    report: SourceReport
    ads: dict[str, list[Ad]]
    """By the machine's name in lower case."""


def collector_name(spec: SourceSpec) -> str:
    return f"the collector {spec.collector}" if spec.collector else "the collector of the HTCondor configuration"


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Reading a pool makes a million objects and no cycle. Searching them for one would double its cost."""
    gc.disable()
    try:
        yield
    finally:
        if gc.get_count()[0] > _MANY_OBJECTS:
            # This calls them old without a search. Else each generation's next collection would walk them all.
            gc.freeze()
            gc.unfreeze()
        gc.enable()


class Collector:
    def __init__(self, spec: SourceSpec, settings: Settings) -> None:
        self._settings = settings.htcondor
        self._catalogue = load_catalogue(settings)
        self._reader = AdReader(settings)
        self._kept = queries.kept_names(settings.htcondor)
        self._bindings = Bindings(spec.collector)
        self._who = collector_name(spec)
        self._ads: dict[int, Ad | None] = {}
        self._parent_hashes: dict[SlotKey, int] = {}
        self._newest = 0.0
        self._machines: dict[str, tuple[set[object], NodeFacts | None]] = {}
        self._by_machine: dict[str, list[Ad]] = {}
        self._idle = IdleJobs(settings)
        self._negotiator_seen = -math.inf
        self._ask_daemons_at = 0.0
        self._recovery = Recovery(settings.htcondor.update_interval_seconds)

    async def close(self) -> None:
        await self._bindings.close()

    async def poll(self) -> Poll:
        settings = self._settings
        overdue = await self._ask(queries.overdue(settings))
        daemons = await self._daemon_ads()
        slots = await self._ask(queries.slots(settings))
        asked = self._bindings.collector
        changed = await asyncio.to_thread(self._decode_changed, slots + daemons)
        # An ad can change twice in a second, so the newest are asked for again.
        since = min([self._newest, *(seconds(ad.get("lastheardfrom")) for ad in changed.values() if is_parent(ad))])
        parents = [ad for query in queries.parents(since) for ad in await self._ask(query)]
        negotiators = not settings.require_negotiator or await self._ask(queries.negotiators(settings))
        # Asked last, so that a restart is seen no later than the partial list that it causes.
        own = await self.identify()
        if self._bindings.collector != asked:
            # Two collectors differ in what they have heard and when, so a poll must come from one.
            return await self.poll()
        # Any other collector's ad is as old as its last report.
        answering = max(own, key=lambda ad: seconds(ad.get("statslastupdatetime")), default={})
        age = seconds(answering.get("statslifetime"))
        started = seconds(answering.get("statslastupdatetime")) - age
        if negotiators:
            self._negotiator_seen = time.monotonic()
        # A restarted collector hears from the negotiator only at its next report.
        matching = bool(negotiators) or (
            max(age, time.monotonic() - self._negotiator_seen) < queries.negotiator_silence(settings)
            and time.monotonic() - age > self._negotiator_seen
        )
        nameless = await asyncio.to_thread(self._read_ads, slots + daemons, changed, parents)
        nodes = await asyncio.to_thread(self._read_machines, overdue, matching)
        oldest = min((ad.started for ad in self._ads.values() if ad and ad.started), default=0)
        nodes, found = self._recovery.vet(nodes, Life(started, age), oldest, time.monotonic())
        found += [findings.nameless(nameless)] if nameless else []
        found += [] if matching else [findings.no_negotiator()]
        # Collectors of one pool share the name before the @. One that lists several pools' has no one name.
        names = {name.rpartition("@")[0] or name for ad in own if (name := text(ad.get("name")))}
        report = SourceReport(
            fingerprint=names.pop() if len(names) == 1 else None,
            version=version_of(answering),
            degraded=bool(nameless) or self._recovery.awaits_machines,
            measured=any_measured(nodes.values()),
            findings=found,
        )
        return Poll(nodes, report, self._by_machine)

    async def identify(self) -> list[Attributes]:
        """The collector's own ad, and those of any collectors that report to it."""
        return [decoded(ad) for ad in await self._ask(queries.collector())]

    async def _ask(self, query: queries.Query) -> list[bytes]:
        try:
            return await self._bindings.ask(query, self._who, self._settings.timeout_seconds)
        except UnreachableError:
            self._recovery.lost_touch()
            raise

    async def _daemon_ads(self) -> list[bytes]:
        """A collector before 23.2 may refuse the query. If it is down, the next query says so."""
        if time.monotonic() < self._ask_daemons_at:
            return []
        try:
            return await self._ask(queries.daemons())
        except UnreachableError:
            await self.identify()
            self._ask_daemons_at = time.monotonic() + _DAEMON_RETRY_SECONDS
            return []

    @_without_garbage_collection()
    def _decode_changed(self, texts: list[bytes]) -> dict[int, Attributes]:
        """Keyed by hash, since keeping the texts would cost as much memory as all else."""
        return {hash(raw): decoded(raw) for raw in texts if hash(raw) not in self._ads}

    @_without_garbage_collection()
    def _read_ads(self, texts: list[bytes], changed: dict[int, Attributes], parents: list[bytes]) -> int:
        """Gives the number of ads that could not be read."""
        clock, known = time.time(), self._ads
        more = {slot_key(parent := decoded(raw)): (hash(raw), parent) for raw in parents}
        revised = {key for key, (digest, _) in more.items() if self._parent_hashes.get(key, digest) != digest}
        self._parent_hashes = {key: digest for key, (digest, _) in more.items()}
        self._ads = {}
        for raw in texts:
            ad = known.get(digest := hash(raw))
            if digest in changed or (revised and ad and ad.role in PARENT_ROLES and (ad.name, ad.started) in revised):
                attributes = changed[digest] if digest in changed else decoded(raw)
                if not is_parent(attributes):
                    ad = self._reader.read(attributes, clock)
                elif (key := slot_key(attributes)) not in more:
                    continue  # It left the collector between the two queries.
                elif ad := self._reader.read(more[key][1] | attributes, clock):
                    queries.trim(ad, self._kept)
            elif ad and ad.policy.timed:
                self._reader.judge(ad, clock)
            self._ads[digest] = ad
        self._newest = max((ad.heard for ad in self._ads.values() if ad and ad.role in PARENT_ROLES), default=0)
        return sum(ad is None for ad in self._ads.values())

    @_without_garbage_collection()
    def _read_machines(self, overdue: list[bytes], matching: bool) -> dict[str, NodeFacts]:
        # The earliest that the collector's clock can be, given which ads it calls overdue.
        last_overdue = max((seconds(decoded(raw).get("lastheardfrom")) for raw in set(overdue)), default=0)
        now = last_overdue + 2 * self._settings.update_interval_seconds + 0.5
        by_machine: dict[str, list[Ad]] = {}
        for ad in filter(None, self._ads.values()):
            ad.overdue = is_overdue(ad, now, self._settings)
            by_machine.setdefault(ad.machine.lower(), []).append(ad)
        before, self._machines, self._by_machine = self._machines, {}, by_machine
        for name, own in by_machine.items():
            basis: set[object] = {matching, *((ad, ad.overdue, ad.policy.timed and ad.policy) for ad in own)}
            earlier_basis, facts = before.get(name, (None, None))
            if basis != earlier_basis:
                earlier, facts = facts, machine_facts(own, self._settings, self._catalogue)
                facts = facts and self._idle.marked(facts, own)
                if facts and not matching and not facts.blocked:
                    facts = facts.model_copy(update={"blocked": "no_negotiator"})
                facts = earlier if facts == earlier else facts
            self._machines[name] = basis, facts
        nodes = {facts.name: facts for _, facts in self._machines.values() if facts}
        self._idle.keep_only(nodes)
        return nodes


def slot_key(ad: Attributes) -> SlotKey:
    return text(ad.get("name")), seconds(ad.get("daemonstarttime"))
