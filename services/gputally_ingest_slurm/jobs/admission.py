"""What stops a job before any node is looked at: its partition, account and reservation, and their limits."""

import grp
import os
import pwd
from collections.abc import Iterator
from dataclasses import replace

from gputally.fit import WhyNot
from gputally_core.views.privacy import HIDDEN
from gputally_core.wording import listed
from gputally_ingest_slurm.cluster.state import Cluster
from gputally_ingest_slurm.jobs.placing import Layout, Placed
from gputally_ingest_slurm.jobs.request import Request
from gputally_ingest_slurm.output import text
from gputally_ingest_slurm.output.notation import UNLIMITED, duration_text
from gputally_ingest_slurm.output.policy import JOBS, Partition, Qos
from gputally_schedulers.verdicts import stop

_TRES_NAMES = {"gres/gpu": "GPUs", "cpu": "CPUs", "mem": "MB of memory", "node": "nodes", JOBS: "running jobs"}


class Admission:
    def __init__(self, cluster: Cluster, request: Request) -> None:
        self._cluster, self._request = cluster, request
        self._own_jobs = [job for job in cluster.running if job.user == request.user] if request.user else []
        by_default = (job.account for job in self._own_jobs if "USING_DEFAULT_ACCOUNT" in job.flags)
        self._associations = cluster.snapshot.associations
        self._own = {key: record for key, record in self._associations.items() if key[1] == request.user}
        marked = (account for (account, _, _), record in self._own.items() if "DefAssoc=Yes" in record)
        self.account = request.account or next(marked, None) or next(by_default, None)
        self.qos = request.qos or cluster.settings.ordinary_qos

    def default_partition(self) -> Partition | None:
        """Before 26.05 the JSON does not mark it, but a job that named none shows it."""
        snapshot = self._cluster.snapshot
        marked = [each for each in snapshot.partitions.values() if "DEFAULT" in each.flags]
        if marked or all(each.flags_known for each in snapshot.partitions.values()):
            return next(iter(marked), None)
        seen = {job.partition for job in snapshot.jobs.values() if "USING_DEFAULT_PARTITION" in job.flags}
        return snapshot.partitions.get(seen.pop()) if len(seen) == 1 else None

    def of_job(self) -> WhyNot | None:
        request, snapshot = self._request, self._cluster.snapshot
        if snapshot.whole("partitions") and (odd := [n for n in request.partitions if n not in snapshot.partitions]):
            known = listed(sorted(snapshot.partitions), 10)
            return stop("refused", f"There is no partition {odd[0][:80]}; there are {known}")
        if snapshot.whole("nodes") and (odd := sorted({*request.nodes, *request.excluded} - snapshot.nodes.keys())):
            return stop("refused", f"There is no node {odd[0][:80]}")
        if request.qos and snapshot.qos and request.qos not in snapshot.qos:
            return stop("refused", f"There is no QOS {request.qos[:80]}; there are {listed(sorted(snapshot.qos), 10)}")
        if snapshot.config and request.last_index >= (most := snapshot.config.amount("MaxArraySize")) > 0:
            return stop("refused", f"An array's indexes must be below {most:,} (MaxArraySize)")
        return stop("queue", request.held) if request.held else self._of_account() or self._of_reservation()

    def _of_account(self) -> WhyNot | None:
        """A user who is not listed at all may only be hidden, or be an example: that stays a caveat."""
        config, own = self._cluster.snapshot.config, sorted({account for account, _, _ in self._own})
        if not (config and config.words("AccountingStorageEnforce") and self.account) or self._request.job:
            return None
        if own and self.account not in own:
            only = "" if self._cluster.hide_names else f"; try {listed(own)}"
            return stop("refused", f"This user may not use the account {self.account[:80]}{only}")
        sees_all = self._associations and not any(map(self._cluster.hides, ("users", "usage", "accounts")))
        if sees_all and (self.account, "", "") not in self._associations:
            return stop("refused", f"There is no account {self.account[:80]}")
        return None

    def _associations_for(self, partition: Partition) -> Iterator[Qos]:
        """The user's own, then its account's and those above."""
        account, user, seen = self.account or "", self._request.user or "-", set()
        if own := self._own.get((account, user, partition.name)) or self._own.get((account, user, "")):
            yield text.association(own)[0]
        while account not in seen and (record := self._associations.get((account, "", ""))):
            seen.add(account)
            limits, account = text.association(record)
            yield Qos(limits.name, group=limits.group, used=limits.used) if own else replace(limits, per_user={})

    def _of_reservation(self) -> WhyNot | None:
        request, cluster = self._request, self._cluster
        if not request.reservation:
            return None
        # Unless it is given a name, a reservation is named after its user.
        name = HIDDEN if cluster.hide_names and request.job else request.reservation[:80]
        if not (found := cluster.snapshot.reservations.get(request.reservation)):
            is_sure = cluster.snapshot.whole("reservations") and not cluster.hides("reservations")
            return stop("refused" if is_sure else "unknown", f"No reservation {name} is listed")
        if found.start > cluster.now:
            return stop("queue", f"The reservation {name} has not begun")
        admitted = _admits(found.users, request.user) and _admits(found.accounts, self.account)
        if not request.job and not (admitted and (not found.groups or self._is_in(found.groups))):
            sure = request.user and not found.accounts
            return stop(
                "refused" if sure else "unknown", f"The reservation {name} is only for certain users or accounts"
            )
        if found.cores or cluster.now + request.minutes * 60 > found.end:
            request.doubts.append("a reservation of part of a node, or one that ends before the job")
        return None

    def of_partition(self, partition: Partition) -> WhyNot | None:
        request, name = self._request, f"Partition {partition.name}"
        if self._cluster.access.closed(partition) == "partition_down":
            return stop("unavailable", f"{name} is {partition.state}, and starts no job")
        if "ROOT_ONLY" in partition.flags and request.user != "root" and not request.job:
            return stop("refused", f"{name} is only for root")
        if "REQ_RESV" in partition.flags and not request.reservation:
            return stop("refused", f"{name} takes only jobs with a reservation")
        if (request.least_minutes or request.minutes) > partition.max_minutes:
            asked, most = duration_text(request.minutes), duration_text(partition.max_minutes)
            return stop("refused", f"Its time limit is {asked}, and partition {partition.name} allows {most}")
        if self.qos in partition.denied_qos or self.qos not in (partition.allowed_qos or [self.qos]):
            hint = f"; it takes --qos={listed(partition.allowed_qos)}" if partition.allowed_qos else ""
            return stop("refused", f"{name} does not take the QOS {self.qos[:80]}{hint}")
        if self.account in partition.denied_accounts:
            return stop("refused", f"{name} does not take the account {self.account}")
        return None if request.job else self._of_owners(partition)

    def _of_owners(self, partition: Partition) -> WhyNot | None:
        settings, name = self._cluster.settings, f"Partition {partition.name}"
        accounts = [self.account] if self.account else settings.ordinary_accounts
        if partition.accounts and set(partition.accounts).isdisjoint(accounts):
            return stop("prioritized", f"{name} is only for the account {listed(partition.accounts)} (--account)")
        runs_there = any(job.partition == partition.name for job in self._own_jobs)
        if partition.groups and not (runs_there or self._is_in(partition.groups)):
            user = self._request.user
            hint = f", and nothing shows that {user} is in it" if user else "; if you are in it, give `user`"
            return stop("prioritized", f"{name} is only for the group {listed(partition.groups)}{hint}")
        return None

    def _is_in(self, groups: tuple[str, ...]) -> bool:
        return not {*self._cluster.settings.ordinary_groups, *self._request.groups}.isdisjoint(groups)

    def of_size(self, partition: Partition, layout: Layout) -> WhyNot | None:
        request, name = self._request, f"Partition {partition.name}"
        if layout.least > partition.max_nodes:
            return stop("refused", f"{name} allows a job at most {partition.max_nodes} nodes")
        if layout.least < partition.min_nodes:
            reason = "refused" if layout.most < partition.min_nodes and request.min_nodes else "unknown"
            return stop(reason, f"{name} takes only jobs of {partition.min_nodes} nodes or more")
        layout.most = min(layout.most, partition.max_nodes)
        return None

    def under_limits(
        self, partition: Partition, placed: Placed, minutes: int, *, alone: bool = False
    ) -> tuple[int, WhyNot | None]:
        """How many copies the limits let start, and the tightest. A partition's outranks a QOS's, then an account's."""
        needs = placed.first | {JOBS: 1, "billing": placed.first["cpu"]}
        if name := self._request.gpu_type:
            needs[f"gres/gpu:{name}"] = needs["gres/gpu"]
        found: dict[tuple[str, str], tuple[int, WhyNot]] = {}
        for qos in reversed(self._cluster.access.qos_of(partition, self.qos)):
            found |= self._limits(replace(qos, used={}) if alone else qos, needs, placed, minutes)
        tightest = list(found.values())
        for limits in self._associations_for(partition) if self._cluster.access.limits_apply else ():
            own = self._limits(replace(limits, used={}) if alone else limits, needs, placed, minutes, "account")
            tightest += [limit for key, limit in own.items() if key not in found]
        return min(tightest, key=lambda each: each[0], default=(UNLIMITED, None))

    def _limits(
        self, qos: Qos, needs: dict[str, int], placed: Placed, minutes: int, noun: str = "QOS"
    ) -> dict[tuple[str, str], tuple[int, WhyNot]]:
        found: dict[tuple[str, str], tuple[int, WhyNot]] = {}

        def add(scope: str, tres: str, copies: int, words: str, reason: str = "queue") -> None:
            found[scope, tres] = max(0, copies), stop(reason, f"The {noun} {qos.name} {words}")

        if qos.max_minutes < UNLIMITED:
            copies = 0 if self._request.minutes and minutes > qos.max_minutes else UNLIMITED
            add("time", "", copies, f"allows a time limit of {duration_text(qos.max_minutes)} at most")
        for scope, limits, takes in (("job", qos.per_job, needs), ("node", qos.per_node, placed.most_on_a_node)):
            for tres, most in limits.items():
                copies = 0 if takes.get(tres, 0) > most else UNLIMITED
                add(scope, tres, copies, f"allows {most:,} {_TRES_NAMES.get(tres, tres)} for each {scope}")
        for tres, least in qos.least.items():
            copies = 0 if needs.get(tres, 0) < least else UNLIMITED
            add("least", tres, copies, f"takes only jobs with {least:,} {_TRES_NAMES.get(tres, tres)} or more")
        for scope, limits, by in (
            ("all its jobs together", qos.group, ""),
            ("each user", qos.per_user, f"user {self._request.user}"),
            ("each account", qos.per_account, f"account {self.account}"),
        ):
            used = self._cluster.used_under(qos, by) if limits else {}
            for tres, most in limits.items():
                what = f"{most:,} {_TRES_NAMES.get(tres, tres)}"
                if used is None or (tres not in needs and tres.startswith("gres/gpu:") and not self._request.gpu_type):
                    add(scope, tres, 0, f"allows {scope} {what}, and it is not known what is left of that", "unknown")
                elif needs.get(tres):
                    held = used.get(tres, 0)
                    words = f"allows {scope} {what}; {held:,} in use, and this job needs {needs[tres]:,}"
                    add(scope, tres, (most - held) // needs[tres], words)
        return found


def groups_of(user: str) -> frozenset[str]:
    """Slurm does not say who is in a group, but a machine of the cluster knows. It may have to ask a slow directory."""
    try:
        return frozenset(grp.getgrgid(each).gr_name for each in os.getgrouplist(user, pwd.getpwnam(user).pw_gid))
    except (KeyError, ValueError, OSError):
        return frozenset()


def _admits(names: tuple[str, ...], name: str | None) -> bool:
    """A reservation lists those who may use it, or those who may not, each with a minus."""
    return not names or (f"-{name}" not in names if names[0].startswith("-") else name in names)
