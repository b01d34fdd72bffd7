"""Retrying with growing pauses."""

import asyncio
import random


class Backoff:
    """Pauses that double from `first` to `most` seconds, with jitter so that replicas do not retry in step."""

    def __init__(self, first: float = 0.25, most: float = 10) -> None:
        self._first, self._most, self._next = first, most, first

    def reset(self) -> None:
        self._next = self._first

    def next(self) -> float:
        seconds, self._next = self._next, min(self._next * 2, self._most)
        return seconds * random.uniform(0.75, 1)

    async def wait(self) -> None:
        await asyncio.sleep(self.next())
