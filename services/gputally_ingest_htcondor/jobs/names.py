"""How users name a job: CLUSTER.PROC or CLUSTER, after SCHEDD# where that is needed."""

import re
from typing import NamedTuple

from gputally_ingest_htcondor.classads.attributes import Attributes, number, text

_NAME = re.compile(r"(?:([^#]*)#)?([0-9]{1,10})(?:\.([0-9]{1,10}))?(?:#[0-9]+)?")


class JobName(NamedTuple):
    schedd: str
    cluster: int
    process: int | None

    @classmethod
    def parse(cls, written: str) -> "JobName | None":
        found = _NAME.fullmatch(written.strip())
        return cls(found[1] or "", int(found[2]), int(found[3]) if found[3] else None) if found else None

    @property
    def short(self) -> str:
        return f"{self.cluster}.{self.process or 0}"

    def covers(self, job: "JobName") -> bool:
        same_queue = self.schedd.lower() in ("", job.schedd.lower())
        return same_queue and self.cluster == job.cluster and self.process in (None, job.process)


def name_in(ad: Attributes) -> JobName:
    schedd = (text(ad.get("globaljobid")) or "").partition("#")[0]
    return JobName(schedd, int(number(ad.get("clusterid")) or 0), int(number(ad.get("procid")) or 0))
