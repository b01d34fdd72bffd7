"""Takes broken cards out of an answer about a job file. A scheduler does not know that they are broken."""

from collections.abc import Iterable

from gputally.availability import NodeSnapshot
from gputally.fit import FitAnswer, NodeFit, WhyNot
from gputally_core.wording import listed

_NO = "no", "unavailable", "It could start now only by taking a broken GPU"
_CANNOT_TELL = "unknown", "unknown", "It fits on too many nodes to check each, and it may need a broken GPU"


def without_broken(answer: FitAnswer, nodes: Iterable[NodeSnapshot], gpus: int, parts: int) -> FitAnswer:
    """For a job of so many parts, each with so many GPUs. It is a `no` if it could start only on a broken card."""
    if answer.verdict != "yes":
        return answer
    faulty = {node.node: count for node in nodes if (count := sum(g.reasons.get("gpu_fault", 0) for g in node.groups))}
    broken = {fit.node: faulty[fit.node] for fit in answer.nodes if fit.placements and fit.node in faulty}
    is_whole = len(answer.nodes) == answer.total_nodes
    unlisted = set() if is_whole else faulty.keys() - {fit.node for fit in answer.nodes}
    if not (broken or unlisted):
        return answer
    fits = [_on_sound_cards(fit, broken[fit.node], gpus) if fit.node in broken else fit for fit in answer.nodes]
    kept, suspects = [fit for fit in fits if fit.placements or fit.node not in broken], sorted({*broken, *unlisted})
    places = sum(fit.placements for fit in fits)
    if not is_whole:
        # Each broken card on a node that is not listed takes one place at most.
        lost = sum(fit.placements for fit in answer.nodes) - places + sum(faulty[name] for name in unlisted)
        places = max(places, answer.placements * parts - lost)
    placements = min(answer.placements, places // parts)
    changes = {
        **_placements(answer, placements),
        "nodes": kept,
        "total_nodes": answer.total_nodes - len(fits) + len(kept),
    }
    if placements:
        caveat = f"The scheduler may give it a broken GPU on {listed(suspects)}."
        return answer.model_copy(update=changes | {"caveats": [*answer.caveats, caveat]})
    verdict, reason, needs = _NO if is_whole else _CANNOT_TELL
    why = WhyNot(reason=reason, nodes=len(suspects), message=f"{needs} on {listed(suspects)}", examples=suspects[:3])
    return answer.model_copy(update=changes | {"verdict": verdict, "why_not": [why, *answer.why_not]})


def _on_sound_cards(fit: NodeFit, broken: int, gpus: int) -> NodeFit:
    sound = max(0, fit.idle - broken)
    return fit.model_copy(update={"idle": sound, **_placements(fit, min(fit.placements, sound // gpus))})


def _placements(fit: FitAnswer | NodeFit, left: int) -> dict[str, int]:
    """Evicting backfill does not bring back the places that broken cards took."""
    return {"placements": left, "placements_by_eviction": max(left, fit.placements_by_eviction - fit.placements + left)}
