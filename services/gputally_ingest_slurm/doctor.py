"""Checks that a cluster can be read, for `gputally doctor`."""

from gputally.base import UNKNOWN_MODEL
from gputally.errors import GputallyError
from gputally_core.wording import counted, listed
from gputally_ingest.dumps.following import check_age
from gputally_ingest_slurm.output.saved import SAVE
from gputally_ingest_slurm.reading import open_source
from gputally_ingest_slurm.settings import LOCAL, TRAITS
from gputally_runtime.checks import Check
from gputally_runtime.settings import Settings, SourceSpec

_REMEDIES = {
    "dump": f"Save it again with `{SAVE}`.",
    "slurmctld": "Try `scontrol ping` and `scontrol show nodes` as this user. PrivateData=nodes needs an operator.",
    "slurmrestd": "Check the URL, and that slurmrestd and slurmctld are up. Get a token with `scontrol token`.",
}


def diagnose(spec: SourceSpec, settings: Settings) -> list[Check]:
    way = "dump" if spec.files else "slurmctld" if (spec.slurm or LOCAL) == LOCAL else "slurmrestd"
    try:
        observation = open_source(spec, settings).observation
    except GputallyError as error:
        return [Check(way, False, str(error), _REMEDIES[way])]
    report, nodes = observation.report, observation.nodes
    answers = Check(way, True, f"answers; Slurm {report.version or 'of unknown version'}")
    checks = [check_age(spec, settings) if spec.files else answers]
    units = sum(device.count for node in nodes for device in node.devices)
    remedy = "" if nodes else "GPU nodes need Gres=gpu:TYPE:COUNT in slurm.conf, and a line in gres.conf."
    checks.append(Check("nodes", bool(nodes), f"{counted(units, 'GPU')} on {counted(len(nodes), 'node')}", remedy))
    if report.demand_known:
        checks.append(
            Check("jobs", True, f"all are listed, with {counted(len(observation.waiting), 'waiting GPU job')}")
        )
    for finding in report.findings:
        checks.append(
            Check(finding.code.replace("_", " "), finding.severity == "info", finding.message, finding.remedy)
        )
    if names := [node.name for node in nodes if any(device.model == UNKNOWN_MODEL for device in node.devices)]:
        remedy = TRAITS.unknown_model_remedy.format(node="these nodes")
        checks.append(Check("GPUs of unknown model", False, listed(names), remedy))
    return checks
