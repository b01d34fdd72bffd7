"""What could stop a job and was not checked."""

from collections.abc import Iterator

from gputally_core.wording import listed
from gputally_ingest_slurm.cluster.state import Cluster
from gputally_ingest_slurm.jobs.request import Request


def caveats(cluster: Cluster, request: Request) -> list[str]:
    return [f"Slurm: {each}" for each in (*_about_limits(cluster, request), *_about_the_site(cluster, request))]


def _about_limits(cluster: Cluster, request: Request) -> Iterator[str]:
    snapshot = cluster.snapshot
    if not snapshot.config or snapshot.config.words("AccountingStorageEnforce"):
        if not any(user == request.user for _, user, _ in snapshot.associations):
            yield "the user's right to the account, and the user's limits in it, were not checked"
        if request.qos and not request.job:
            yield "the user's right to the QOS was not checked"
    if cluster.access.limits_apply and not snapshot.qos:
        yield "the limits of the job's QOS could not be read"
    elif cluster.access.limits_apply:
        yield "budgets of minutes, limits on submitted jobs and the user's default QOS were not checked"
    names = {each.qos for each in snapshot.partitions.values() if each.name in (request.partitions or [each.name])}
    names.add(request.qos or cluster.settings.ordinary_qos)
    if unseen := [qos.name for qos in snapshot.qos.values() if qos.name in names and not qos.is_whole]:
        yield f"the limits for each user in the QOS {listed(unseen)} are not shown until it has been used"
    if not request.user and any(qos.per_user for qos in snapshot.qos.values()):
        yield "what you use already counts against your limits; give `user` to check that"


def _about_the_site(cluster: Cluster, request: Request) -> Iterator[str]:
    config, partitions = cluster.snapshot.config, cluster.snapshot.partitions.values()
    if not config:
        yield "slurm.conf was not read, so its job_submit plugin and PrivateData were not checked"
    elif config.words("JobSubmitPlugins") or config.words("CliFilterPlugins"):
        yield "the site's job_submit or cli_filter plugin may change or refuse the job"
    if config and request.min_nodes > 1 and any(config.has("TopologyPlugin", each) for each in ("tree", "block")):
        yield "the network's topology was not checked"
    if not all(each.flags_known for each in partitions):
        yield "this JSON does not show a partition's RootOnly or ReqResv"
    if any(each.submit_hosts for each in partitions):
        yield "some partitions take jobs only from certain hosts (AllocNodes)"
    if cluster.hides("reservations") or not cluster.snapshot.whole("reservations"):
        yield "not all reservations can be seen, and one may begin before the job would end"
    if not cluster.sees_all_jobs:
        yield "not all jobs can be seen, and a waiting one may go first"
