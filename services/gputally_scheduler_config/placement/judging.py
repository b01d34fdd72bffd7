"""Holds what was written to the checks of `gputally fit --file`: quotas, queues, and all copies together."""

from gputally.availability import Source
from gputally.errors import GputallyError
from gputally.fit import FitAnswer
from gputally.reader import Reader
from gputally_core.fit.merging import for_copies
from gputally_scheduler_config.documents import to_yaml
from gputally_scheduler_config.placement.description import Description
from gputally_scheduler_config.placement.job import Job
from gputally_scheduler_config.placement.target import Target
from gputally_schedulers.table import traits_of
from gputally_schedulers.verdicts import BEFORE_THE_NODES


def most_promising(reader: Reader, job: Job, sources: list[Source]) -> list[Source]:
    """Those where the namespace and all copies allow it to start; failing that, those that would accept it at all."""
    namespace, copies = job.request.namespace, job.request.copies
    if len(sources) == 1 or not (namespace or copies > 1):
        return sources
    fits = []
    for source in sources:
        within = namespace if traits_of(source.type).namespaces else None
        fits.append((source, reader.fit(job.shape, source=source.name, limit=0, copies=copies, namespace=within)))
    able = [source for source, fit in fits if fit.verdict == "yes"]
    return able or [source for source, fit in fits if all(miss.reason != "refused" for miss in fit.why_not)] or sources


def judged(reader: Reader, target: Target, job: Job, description: Description) -> FitAnswer:
    """`yes` only if both the job's shape and its text can start."""
    fit = for_copies(target.fit, job.request.copies)
    text = to_yaml(description.admitted[-1]) if job.format == "snakemake" else description.text
    try:
        written = reader.fit_file(text, source=target.inventory.source.name, limit=0)
    except GputallyError as error:
        return fit.model_copy(update={"caveats": [*fit.caveats, f"What was written could not be checked: {error}"]})
    if written.verdict == "unknown" and written.unknown_nodes:
        # It was admitted. The judge may not understand a claim's selectors, but they only repeat the shape.
        return fit
    if fit.verdict == "yes" and written.verdict != "yes":
        return written
    if fit.verdict == "yes":
        return fit.model_copy(update={"caveats": written.caveats})
    if first := [miss for miss in written.why_not if miss.reason in BEFORE_THE_NODES and written.verdict == "no"]:
        return fit.model_copy(update={"verdict": "no", "why_not": [*first, *fit.why_not]})
    return fit
