import random

import pytest

from gputally_accounting.messaging.consumer import Delivery
from gputally_accounting.messaging.decoding import Arrival
from gputally_accounting.sources.ordering import HOLD_SECONDS, Ordering
from tests.accounting.pipeline.books import Ingest


@pytest.mark.parametrize("seed", range(20))
def test_each_event_is_applied_once_and_in_order_and_every_hole_is_declared(seed):
    chance, ingest, ordering = random.Random(seed), Ingest(), Ordering()
    first, *rest = [*ingest.listing(0), *(ingest.beat(0) for _ in range(200))]
    kept = [event for event in rest if chance.random() > 0.03]
    jumbled = sorted(kept + chance.sample(kept, 50), key=lambda event: event.sequence + chance.uniform(0, 10))
    arrivals = [Arrival(event, Delivery("", b"", 0, 0)) for event in (first, *jumbled)]
    arrivals.append(Arrival(last := ingest.beat(0), Delivery("", b"", 0, HOLD_SECONDS + 1)))

    steps = [step and step.event.sequence for arrival in arrivals for step in ordering.admit(arrival)]

    expected = [1]
    for event in (*kept, last):
        expected += [event.sequence] if event.sequence == expected[-1] + 1 else [None, event.sequence]
    assert steps == expected
