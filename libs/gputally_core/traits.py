"""How one scheduler differs from another, as far as the rules need to know."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Traits:
    name: str
    """The `type` of its sources."""
    title: str
    """Its name in a sentence."""
    whole_cores: bool = False
    """Jobs take whole cores, so the smallest has `rules.smallest_cores` and not `rules.smallest_cpu`."""
    missing_nodes_stay: bool = False
    """A node that is no longer listed may only be silent. It turns unknown, then unavailable, and is dropped later."""
    backfill_slots: bool = False
    """Backfill jobs start only in slots of their own. Otherwise they are ordinary jobs of low priority."""
    preempts_by_priority: bool = False
    """A job of higher priority may take the place of ordinary work."""
    not_checked: str = "its own limits"
    """What could stop a job, and is not in the facts about nodes."""
    unknown_model_remedy: str = ""
    """`{node}` and `{label}` stand for the node's name and its vendor's product label."""
    fragmentation_remedy: str = ""
    namespaces: bool = False
    """A job goes to a namespace, which may have a quota."""
    job_formats: tuple[str, ...] = ()
    """The formats of `place` that it takes, the usual one first."""
    bin_packing: bool = False
    """`gputally scheduler` can configure it."""
