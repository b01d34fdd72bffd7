"""Puts one source's events in the order of their (epoch, sequence), each once."""

from gputally.inventory import ListingStarted
from gputally_accounting.messaging.decoding import Arrival

HOLD_SECONDS = 15
"""Longer than an ingest takes to repeat what a failing NATS leader lost."""
_MOST_HELD = 5000


class Ordering:
    def __init__(self, epoch: int | None = None, sequence: int = 0) -> None:
        self.epoch, self.sequence = epoch, sequence
        self.held: dict[int, Arrival] = {}
        """Events that came early, in the order of their arrival."""

    def admit(self, arrival: Arrival) -> list[Arrival | None]:
        """What may be applied now. None stands where events are lost for good."""
        event = arrival.event
        listing = isinstance(event, ListingStarted)
        if event.epoch != self.epoch:
            if not listing or (self.epoch is not None and event.epoch < self.epoch):
                return []
            ready = self._give_up()
            self.epoch, self.sequence = event.epoch, event.sequence
            return [*ready, arrival]
        if event.sequence <= self.sequence:
            return []
        if event.sequence == self.sequence + 1 and not self.held:
            self.sequence += 1
            return [arrival]
        if listing:
            # A listing supersedes what is missing. What is held beyond it will be found missing again.
            self.held = {sequence: held for sequence, held in self.held.items() if sequence < event.sequence}
        self.held.setdefault(event.sequence, arrival)
        ready = []
        while following := self.held.pop(self.sequence + 1, None):
            self.sequence += 1
            ready.append(following)
        if self.held:
            waited = arrival.delivery.stored_at - next(iter(self.held.values())).delivery.stored_at
            if listing or waited > HOLD_SECONDS or len(self.held) > _MOST_HELD:
                ready += self._give_up()
        return ready

    def _give_up(self) -> list[Arrival | None]:
        ready: list[Arrival | None] = []
        for sequence in sorted(self.held):
            if sequence != self.sequence + 1:
                ready.append(None)
            ready.append(self.held[sequence])
            self.sequence = sequence
        self.held.clear()
        return ready
