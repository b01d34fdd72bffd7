from gputally.facts import NodeFacts, Slot
from gputally_ingest_htcondor.pool.restarts import Life, Recovery


def test_a_restart_is_assumed_when_neither_collector_has_listed_itself_yet():
    primary, backfill = Slot(name="slot1"), Slot(name="backfill2", backfill=True)
    whole, partial = ({"m": NodeFacts(name="m", slots=slots)} for slots in ([primary, backfill], [primary]))
    recovery = Recovery(300)
    recovery.vet(whole, Life(0, 0), 0, clock=0)
    recovery.lost_touch()
    believed, findings = recovery.vet(partial, Life(0, 0), 0, clock=1)
    assert (believed, [finding.code for finding in findings]) == ({}, ["collector_restarted"])
    assert recovery.vet(whole, Life(0, 0), 0, clock=2) == (whole, [])
