"""Takes broken cards out of an answer about a job file. A scheduler does not know that they are broken."""

from collections.abc import Iterable

from gputally.availability import NodeSnapshot
from gputally.fit import FitAnswer, NodeFit, WhyNot
from gputally_core.wording import listed


def without_broken(answer: FitAnswer, nodes: Iterable[NodeSnapshot], gpus: int, parts: int) -> FitAnswer:
    """For a job of so many parts, each with so many GPUs. It is a `no` if it could start only on a broken card."""
    names = {fit.node for fit in answer.nodes if fit.placements}
    broken = {
        node.node: count
        for node in nodes
        if node.node in names and (count := sum(group.reasons.get("gpu_fault", 0) for group in node.groups))
    }
    if answer.verdict != "yes" or not broken:
        return answer
    fits = [_on_sound_cards(fit, broken[fit.node], gpus) if fit.node in broken else fit for fit in answer.nodes]
    kept, where = [fit for fit in fits if fit.placements or fit.node not in broken], listed(sorted(broken))
    placements = answer.placements
    if len(fits) == answer.total_nodes:
        placements = min(placements, sum(fit.placements for fit in fits) // parts)
    changes = {
        **_placements(answer, placements),
        "nodes": kept,
        "total_nodes": answer.total_nodes - len(fits) + len(kept),
    }
    if placements:
        caveat = f"The scheduler may give it a broken GPU on {where}."
        return answer.model_copy(update=changes | {"caveats": [*answer.caveats, caveat]})
    message = f"It could start now only by taking a broken GPU on {where}"
    reason = WhyNot(reason="unavailable", nodes=len(broken), message=message, examples=sorted(broken)[:3])
    return answer.model_copy(update=changes | {"verdict": "no", "why_not": [reason, *answer.why_not]})


def _on_sound_cards(fit: NodeFit, broken: int, gpus: int) -> NodeFit:
    sound = max(0, fit.idle - broken)
    return fit.model_copy(update={"idle": sound, **_placements(fit, min(fit.placements, sound // gpus))})


def _placements(fit: FitAnswer | NodeFit, left: int) -> dict[str, int]:
    """Evicting backfill does not bring back the places that broken cards took."""
    return {"placements": left, "placements_by_eviction": max(left, fit.placements_by_eviction - fit.placements + left)}
