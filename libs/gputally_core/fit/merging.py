"""One answer about a whole job, from the answers of several sources."""

from collections.abc import Iterator, Mapping

from gputally.fit import FitAnswer, Suggestion, WhyNot

_VERDICTS = ("yes", "unknown", "no")
# A source that refuses the job outright, or could never run it, is probably not the one that it was written for.
_FAR_MISSES = ("too_small", "too_large", "requirements", "selector", "other_type", "no_nodes", "refused")
_NO_SUCH_GPUS = ("other_type", "no_nodes")


def cannot_tell(message: str) -> FitAnswer:
    reason = WhyNot(reason="unknown", nodes=0, message=message)
    return FitAnswer(placements=0, placements_by_eviction=0, unknown_nodes=0, caveats=[], nodes=[], why_not=[reason])


def for_copies(answer: FitAnswer, copies: int) -> FitAnswer:
    """`yes` only if that many start at once."""
    if not 0 < answer.placements < copies:
        return answer
    message = f"Only {answer.placements:,} of the {copies:,} copies can start now"
    short = WhyNot(reason="busy", nodes=answer.total_nodes, message=message)
    verdict = "unknown" if answer.unknown_nodes else "no"
    return answer.model_copy(update={"verdict": verdict, "why_not": [short, *answer.why_not]})


def within_admission(on_nodes: FitAnswer, admitted: FitAnswer) -> FitAnswer:
    """Admission comes before the nodes, so its reason leads."""
    verdicts = (on_nodes.verdict, admitted.verdict)
    # What is wrong with some nodes does not matter if others have room, or if the job is refused outright.
    nodes_matter = admitted.verdict == "yes" or (on_nodes.verdict != "yes" and _lead(admitted) != "refused")
    return on_nodes.model_copy(
        update={
            "verdict": max(verdicts, key=_VERDICTS.index),
            "placements": min(on_nodes.placements, admitted.placements),
            "placements_by_eviction": min(on_nodes.placements_by_eviction, admitted.placements),
            "nodes": on_nodes.nodes if admitted.placements else [],
            "total_nodes": on_nodes.total_nodes if admitted.placements else 0,
            "why_not": [*admitted.why_not, *(on_nodes.why_not if nodes_matter else ())],
            "caveats": [*admitted.caveats, *on_nodes.caveats[1:]],
        }
    )


def best_first(answers: Mapping[str, FitAnswer]) -> list[str]:
    def rank(source: str) -> tuple[int, int, int]:
        answer = answers[source]
        lead = _lead(answer)
        distance = _FAR_MISSES.index(lead) if lead in _FAR_MISSES else -1
        return _VERDICTS.index(answer.verdict), -answer.placements, distance

    return sorted(answers, key=rank)


def merged(answers: Mapping[str, FitAnswer], limit: int) -> FitAnswer:
    """A job runs in one source, so only those that can take all of it add up."""
    order = best_first(answers)
    best = answers[order[0]]
    if len(order) == 1:
        return best
    # That another source has no such GPUs at all is no news.
    told = [source for source in order if _lead(answers[source]) not in _NO_SUCH_GPUS or answers[source].placements]
    told = told or order
    able = [answers[source] for source in order if answers[source].verdict == "yes"] or [best]
    return best.model_copy(
        update={
            "job": next(filter(None, (answers[source].job for source in order)), ""),
            "placements": sum(answer.placements for answer in able),
            "placements_by_eviction": sum(answer.placements_by_eviction for answer in able),
            "nodes": [node for answer in able for node in answer.nodes][:limit],
            "total_nodes": sum(answer.total_nodes for answer in able),
            "unknown_nodes": sum(answer.unknown_nodes for answer in answers.values()),
            "caveats": list(dict.fromkeys(caveat for source in told for caveat in answers[source].caveats)),
            "why_not": list(_named_reasons(answers, told)),
            "suggestions": list(_named_suggestions(answers, order)) if best.verdict != "yes" else [],
        }
    )


def _named_reasons(answers: Mapping[str, FitAnswer], order: list[str]) -> Iterator[WhyNot]:
    for source in order:
        for reason in answers[source].why_not[:1]:
            yield reason.model_copy(update={"message": f"In {source}: {reason.message}"})
        yield from answers[source].why_not[1:] if source == order[0] else ()


def _named_suggestions(answers: Mapping[str, FitAnswer], order: list[str]) -> Iterator[Suggestion]:
    for source in order:
        for each in answers[source].suggestions:
            named = each.message.endswith(source)
            yield each if named else each.model_copy(update={"message": f"In {source}: {each.message}"})


def _lead(answer: FitAnswer) -> str:
    return answer.why_not[0].reason if answer.why_not else ""


def copies_of(description: str, copies: int) -> str:
    return description if copies == 1 else f"{copies:,} copies, each {description}"
