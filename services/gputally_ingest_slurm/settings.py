"""How Slurm clusters are read."""

from pydantic import Field

from gputally_core.rules import Section
from gputally_core.traits import Traits

LOCAL = "local"
TRAITS = Traits(
    "slurm",
    "Slurm",
    whole_cores=True,
    backfill_slots=True,
    job_formats=("slurm",),
    not_checked="limits on users and accounts, the time limit, and reservations that begin later",
    unknown_model_remedy="Give the GPUs of {node} a type in gres.conf and slurm.conf, such as Gres=gpu:a100:4.",
    fragmentation_remedy="Give nodes different Weight values, so that small jobs fill one node before the next.",
)


class SlurmSettings(Section):
    poll_seconds: float = Field(10, gt=0, description="How often slurmctld is asked")
    timeout_seconds: float = Field(20, gt=0, description="How long one command or request may take")
    stale_seconds: float = Field(
        60, gt=0, le=86400, description="A cluster turns `unknown` this long after its last good poll; at least 3 polls"
    )
    token_file: str | None = Field(
        None, description="Holds slurmrestd's token, for a source without `slurm_token_file`"
    )
    is_operator: bool = Field(False, description="The user who reads is an operator, so `PrivateData` hides nothing")
    smallest_minutes: int = Field(5, ge=1, description="The time limit of the smallest job")
    ordinary_groups: list[str] = Field([], description="Groups that every user is in, for a partition's `AllowGroups`")
    ordinary_accounts: list[str] = Field([], description="Accounts that every user may use, for `AllowAccounts`")
    ordinary_qos: str = Field("normal", description="The QOS of a job that names none")
    unlimited_qos: list[str] = Field(
        [], description="Shell patterns for QOS names that cannot be read, and that set no limit on all users together"
    )
    backfill_partitions: list[str] = Field(
        [], description="Partitions whose jobs are preempted, beside those that `PriorityTier` shows"
    )
    backfill_qos: list[str] = Field([], description="Jobs with such a QOS are preempted (`preempt/qos`)")


class ClusterAddress(Section):
    slurm: str | None = Field(None, description="`local` for scontrol and squeue on PATH, or slurmrestd's URL")
    slurm_token_file: str | None = Field(None, description="Holds slurmrestd's token, and is read at every poll")
