"""Polls a live collector, and works out again only the machines whose ads have changed."""

import asyncio
import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gputally.errors import UnreachableError
from gputally.facts import NodeFacts
from gputally.inventory import SourceReport
from gputally_ingest_htcondor.classads.attributes import Attributes, seconds, text, version_of
from gputally_ingest_htcondor.pool import queries
from gputally_ingest_htcondor.pool.bindings import Bindings, decoded
from gputally_ingest_htcondor.pool.restarts import Life, Recovery
from gputally_ingest_htcondor.slots import findings
from gputally_ingest_htcondor.slots.ads import Ad, AdReader
from gputally_ingest_htcondor.slots.machines import is_overdue, machine_facts
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings, SourceSpec

_DAEMON_RETRY_SECONDS = 600


@dataclass(frozen=True)
class Poll:
    nodes: dict[str, NodeFacts]
    """A machine that has not changed keeps the same object."""
    report: SourceReport


def collector_name(spec: SourceSpec) -> str:
    return f"the collector {spec.collector}" if spec.collector else "the collector of the HTCondor configuration"


@contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Reading a pool makes a million objects and no cycle. Searching them for one would double its cost."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


class Collector:
    def __init__(self, spec: SourceSpec, settings: Settings) -> None:
        self._settings = settings.htcondor
        self._catalogue = load_catalogue(settings)
        self._reader = AdReader(settings.htcondor)
        self._bindings = Bindings(spec.collector)
        self._who = collector_name(spec)
        self._ads: dict[int, Ad | None] = {}
        self._machines: dict[str, tuple[set[tuple[Ad, bool, str | None]], NodeFacts | None]] = {}
        self._ask_daemons_at = 0.0
        self._recovery = Recovery(settings.htcondor.update_interval_seconds)

    async def close(self) -> None:
        await self._bindings.close()

    async def poll(self) -> Poll:
        settings = self._settings
        overdue = await self._ask(queries.overdue(settings))
        daemons = await self._daemon_ads()
        slots = await self._ask(queries.slots(settings))
        refusing = await self._ask(queries.refusing())
        # Asked last, so that a restart is seen no later than the partial list that it causes.
        own = await self.identify()
        nodes, nameless = await asyncio.to_thread(self._read, slots + daemons, overdue, refusing)
        # Any other collector's ad is as old as its last report.
        answering = max(own, key=lambda ad: seconds(ad.get("statslastupdatetime")), default={})
        age = seconds(answering.get("statslifetime"))
        started = seconds(answering.get("statslastupdatetime")) - age
        oldest = min((ad.started for ad in self._ads.values() if ad and ad.started), default=0)
        nodes, found = self._recovery.vet(nodes, Life(started, age), oldest, time.monotonic())
        found += [findings.nameless(nameless)] if nameless else []
        # Collectors of one pool share the name before the @. One that lists several pools' has no one name.
        names = {name.rpartition("@")[0] or name for ad in own if (name := text(ad.get("name")))}
        report = SourceReport(
            fingerprint=names.pop() if len(names) == 1 else None,
            version=version_of(answering),
            degraded=bool(nameless) or self._recovery.awaits_machines,
            findings=found,
        )
        return Poll(nodes, report)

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
    def _read(
        self, texts: list[bytes], overdue: list[bytes], refusing: list[bytes]
    ) -> tuple[dict[str, NodeFacts], int]:
        clock, known, read = time.time(), self._ads, self._reader.read
        # Keyed by hash, since keeping the texts would cost as much memory as all else.
        self._ads = {
            hash(raw): ad if (ad := known.get(hash(raw))) and not ad.timed else read(decoded(raw), clock)
            for raw in texts
        }
        ads = [ad for ad in self._ads.values() if ad]
        # The earliest that the collector's clock can be, given which ads it calls overdue.
        last_overdue = max((seconds(decoded(raw).get("lastheardfrom")) for raw in set(overdue)), default=0)
        now = last_overdue + 2 * self._settings.update_interval_seconds + 0.5
        by_machine: dict[str, list[Ad]] = {}
        closed = {text(decoded(raw).get("name")) for raw in refusing}
        for ad in ads:
            if ad.name in closed and "start" not in ad.raw:
                ad.closed = ad.closed or "start_false"
            ad.overdue = is_overdue(ad, now, self._settings)
            by_machine.setdefault(ad.machine.lower(), []).append(ad)
        before, self._machines = self._machines, {}
        for name, own in by_machine.items():
            basis = {(ad, ad.overdue, ad.closed) for ad in own}
            earlier_basis, earlier = before.get(name, (None, None))
            facts = earlier if basis == earlier_basis else machine_facts(own, self._settings, self._catalogue)
            self._machines[name] = basis, earlier if facts is earlier or facts == earlier else facts
        return {facts.name: facts for _, facts in self._machines.values() if facts}, len(self._ads) - len(ads)
