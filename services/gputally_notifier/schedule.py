"""Decides what one target is told, and when. It does no I/O."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from pydantic import BaseModel

from gputally.findings import SEVERITIES, Finding
from gputally_notifier.open_findings import Key
from gputally_runtime.settings.notify import NotifyTarget

_GATHER_SECONDS = 2
"""What happens together is sent together."""
_LEAST_CLEAR_SECONDS = 10
_MEMORY_SECONDS = 3600
"""A finding that returns this soon after it cleared is flapping, and must then stay away four times as long."""


class Episode(BaseModel):
    """One finding, from when it opens until it has stayed closed. Times are Unix seconds."""

    finding: Finding
    began: float
    closed: float | None = None
    due: float | None = None
    """When it had lasted long enough. From then on it is sent, even if it closes first."""
    told: bool = False
    cleared: float | None = None
    returns: int = 0


class Batch(NamedTuple):
    opened: list[Finding]
    cleared: list[Finding]


class Schedule:
    def __init__(self, target: NotifyTarget, episodes: list[Episode]) -> None:
        self._target = target
        self.episodes = {episode.finding.key: episode for episode in episodes}
        self.unsaved = False
        self._not_before = 0.0

    def update(self, found: Mapping[Key, Finding], is_closed: Callable[[Key], bool], now: float) -> None:
        for key, finding in found.items():
            if self._wants(finding):
                self._note_open(key, finding, now)
        for key, episode in list(self.episodes.items()):
            if episode.told and episode.cleared is None and _cannot_be_seen(episode.finding, found):
                self.unsaved |= episode.closed is not None
                episode.closed = None
            elif episode.closed is None and key not in found and is_closed(key):
                episode.closed, self.unsaved = now, True
            blip = episode.due is None and self._has_stayed_closed(episode, now)
            if blip or (episode.cleared is not None and now - episode.cleared > _MEMORY_SECONDS):
                del self.episodes[key]
                self.unsaved = True

    def batch(self, now: float) -> Batch | None:
        """What to send now. Call `sent` once it has arrived."""
        untold = [episode for episode in self.episodes.values() if not episode.told]
        due = [episode for episode in untold if episode.due is not None and now - episode.due >= _GATHER_SECONDS]
        uncleared = [e for e in self.episodes.values() if e.told and e.cleared is None]
        cleared = [episode for episode in uncleared if self._has_stayed_closed(episode, now - _GATHER_SECONDS)]
        if now < self._not_before or not (due or cleared):
            return None
        # The rest of a rack follows its first node within seconds, and goes in the same message.
        alike = {(episode.finding.source, episode.finding.code) for episode in due}
        opened = [
            e.finding
            for e in untold
            if e.due is not None or (e.closed is None and (e.finding.source, e.finding.code) in alike)
        ]
        return Batch(opened, [episode.finding for episode in uncleared if self._has_stayed_closed(episode, now)])

    def sent(self, batch: Batch, now: float) -> None:
        for finding in batch.opened:
            episode = self.episodes.setdefault(finding.key, Episode(finding=finding, began=now, closed=now))
            episode.told, episode.due = True, now
        for finding in batch.cleared:
            episode = self.episodes[finding.key]
            if episode.closed is None:  # It came back while the message was on its way.
                self.episodes[finding.key] = Episode(finding=finding, began=now, returns=episode.returns + 1)
            else:
                episode.cleared = now
        self._not_before, self.unsaved = now + min(self._target.after_seconds, 60), True

    def _note_open(self, key: Key, finding: Finding, now: float) -> None:
        episode = self.episodes.get(key)
        if episode is None or episode.cleared is not None:
            returns = episode.returns + 1 if episode else 0
            episode = self.episodes[key] = Episode(finding=finding, began=now, returns=returns)
            self.unsaved = True
        if episode.due is None and now - episode.began >= self._target.after_seconds:
            episode.due, self.unsaved = now, True
        self.unsaved |= episode.closed is not None
        episode.finding, episode.closed = finding, None

    def _has_stayed_closed(self, episode: Episode, now: float) -> bool:
        needed = max(self._target.after_seconds, _LEAST_CLEAR_SECONDS) * 4 ** min(episode.returns, 5)
        return episode.closed is not None and now - episode.closed >= min(needed, _MEMORY_SECONDS)

    def _wants(self, finding: Finding) -> bool:
        target, projects = self._target, finding.evidence.get("projects")
        return (
            SEVERITIES.index(finding.severity) <= SEVERITIES.index(target.severity)
            and (not target.codes or finding.code in target.codes)
            and (not target.sources or finding.source in target.sources)
            and (not target.projects or (isinstance(projects, list) and any(p in projects for p in target.projects)))
        )


def _cannot_be_seen(finding: Finding, found: Mapping[Key, Finding]) -> bool:
    """While Prometheus is down no job is called idle. That does not mean that the job uses its GPUs again."""
    return finding.code == "held_but_idle" and (finding.source, "", "telemetry_unreadable", "") in found
