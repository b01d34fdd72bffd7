"""Records small pasts whose hours can be worked out by hand."""

from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from gputally.demand import WaitingJob
from gputally.facts import Device, Holder, NodeFacts, Slot
from gputally.fit import JobShape
from gputally.periods import zone_named
from gputally_accounting.history.rollups import roll_up
from gputally_accounting.store import Database, Recorder
from gputally_core.states.tally import tally
from gputally_runtime.settings import Settings
from gputally_schedulers.table import traits_of

START = datetime(2026, 3, 7, tzinfo=UTC)
"""A Saturday. Chicago's clocks go forward 32 hours later."""
HOSTILE = '=HYPERLINK("<script>x</script>")\'; DROP TABLE meta; --\x1b[31m'
HOSTILE_IN_CSV = r"""'=HYPERLINK("<script>x</script>")'; DROP TABLE meta;' --\x1b[31m"""


def at(hours):
    return START + timedelta(hours=hours)


def job(user, gpus=1, **more):
    return Holder(**{"id": user, "workload": f"{user}-job", "user": user, "units": {"gpu": gpus}, **more})


def node(name, *holders, gpus=8, model="A100", memory_gb=80, kind="whole", owners=(), cpu_milli=None, **more):
    device = Device(id="gpu", count=gpus, vendor="nvidia", model=model, memory_gb=memory_gb, kind=kind, owners=owners)
    slots = [Slot(name="slot1", cpu_milli=cpu_milli), Slot(name="backfill2", backfill=True)]
    return NodeFacts(name=name, devices=[device], holders=holders, slots=slots, **more)


class Past:
    def __init__(self, recorder, source):
        self.recorder, self.source = recorder, source

    def see(self, hour, *nodes):
        for facts in nodes:
            self.recorder.node(tally(self.source, traits_of("kubernetes"), facts, Settings().rules, at(hour)), at(hour))

    def vouch(self, hour, until):
        self.recorder.vouch(self.source, at(hour), at(until))


@contextmanager
def recording(data_dir, source, **settings):
    settings = Settings(**settings)
    with Database.open(data_dir, settings) as database, database.cursor() as cursor:
        recorder = Recorder(database)
        yield Past(recorder, source)
        recorder.flush(cursor)
        while roll_up(database, cursor, zone_named(settings.history.timezone)):
            pass


def record_prod(data_dir):
    """Three days of 20 whole GPUs and 7 partitions, with nobody looking from hour 60 to hour 66."""
    owned = {"model": "L40S", "memory_gb": 48, "owners": ["physics"], "gpus": 4}
    with recording(data_dir, "prod") as past:
        past.see(0, node("a", job("ann", 6, project="vision", utilisation=0.05)), node("b"), node("c", **owned))
        past.see(0, node("mig", job("ann", 2), gpus=7, kind="partition", memory_gb=10))
        past.vouch(0, 60)
        past.recorder.waiting("prod", WaitingJob(id="w", shape=JobShape(gpus=4), jobs=2, since=at(9)), at(10))
        past.see(12, node("b", job(HOSTILE, 8)), node("c", job("bob", 2, backfill=True, evicting=True), **owned))
        past.recorder.waiting_ended("prod", "w", at(12))
        past.see(18, node("b", blocked="cordoned"), node("c", **owned))
        past.see(24, node("b"))
        past.see(36, node("a", job("ann", 9, project="vision")))
        past.see(48, node("a", cpu_milli=0))
        past.vouch(66, 72)
        for name in ("a", "b", "c", "mig"):
            past.recorder.node_gone("prod", name, at(72))
        past.vouch(72, 72)
