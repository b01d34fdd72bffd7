"""What the GPU exporters of a simulated cluster would show."""

from gputally.facts import Holder, NodeFacts
from gputally_demo import clusters, hpc
from gputally_demo.workload import job_id
from gputally_ingest.telemetry.faults import BrokenCards
from gputally_ingest.telemetry.readings import CardErrors, Exporter, Readings
from gputally_runtime.settings.telemetry import TelemetrySettings

_OFF_THE_BUS = 79


def measured(
    facts: NodeFacts, state: clusters.NodeState | hpc.NodeState, now: float, settings: TelemetrySettings
) -> NodeFacts:
    """A simulated job's use never changes, so it can stand in the facts."""
    jobs = {f"{job.project}/{job.name}": job for job in state.jobs}
    jobs |= {str(job_id(job)): job for job in state.jobs if isinstance(state, hpc.NodeState)}

    def with_use(holder: Holder) -> Holder:
        if (job := jobs.get(holder.workload)) is None:
            return holder
        idle = job.utilisation < settings.idle_below and now - job.started >= settings.idle_seconds
        return holder.model_copy(update={"utilisation": job.utilisation, "idle_since": holder.since if idle else None})

    facts = facts.model_copy(update={"holders": list(map(with_use, facts.holders))})
    if isinstance(state, hpc.NodeState) or state.node.fault != "broken_card":
        return facts
    last = str(state.node.units - 1)
    card = CardErrors(Exporter((facts.name,)), last, "", "nvidia", {_OFF_THE_BUS}, parts={"": ("", "")})
    cards = BrokenCards({facts.name: facts}, settings)
    cards.judge(Readings(now, errors=[card]))
    return cards.marked(facts)
