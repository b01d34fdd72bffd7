"""Turns the text of `scontrol show` into the documents that its JSON would be."""

import re
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from gputally_ingest_slurm.output import notation
from gputally_ingest_slurm.output.notation import UNLIMITED
from gputally_ingest_slurm.output.policy import JOBS, Object, Qos

START = (
    r"(?:NodeName|JobId|PartitionName|ReservationName)=\S+|No (?:jobs|reservations|partitions) in the system"
    r"|Configuration data as of|Current Association Manager state"
)
_NONE = re.compile(r"No (jobs|reservations|partitions) in the system|(QOS) Records")
_ASSOCIATION = re.compile(
    r"ClusterName=\S+ Account=(?P<account>\S+) UserName=(?P<user>[^\s(]*)\S* Partition=(?P<partition>\S*)"
)
_CONFIG_LINE = re.compile(r"(\w+) +=(?: (.*))?")
_FIELD = re.compile(r"(?<!\S)([A-Za-z][\w/:]*)=(\S*)")
# People write these, so they may hold anything, such as State=IDLE.
_FREE_TEXT = re.compile(
    r"(?m)^ +(?:Reason|\w*Comment|Extra|OS|Command|SubmitLine|WorkDir|Std\w+)=.*|JobName=.*?(?= UserId=|$)"
)
_LIMIT = re.compile(r"(?:([\w/:.+-]+)=)?(N|\d+)(?:\(([\d.]+)\))?")
_PARTITION_FLAGS = {"Default": "DEFAULT", "RootOnly": "ROOT_ONLY", "ReqResv": "REQ_RESV"}
_JOB_TEXTS = {
    "state_reason": "Reason",
    "account": "Account",
    "qos": "QOS",
    "nodes": "NodeList",
    "features": "Features",
    "scheduled_nodes": "SchedNodeList",
    "resv_name": "Reservation",
    "dependency": "Dependency",
    "required_nodes": "ReqNodeList",
    "excluded_nodes": "ExcNodeList",
    "licenses": "Licenses",
    "cpus_per_tres": "CpusPerTres",
    "memory_per_tres": "MemPerTres",
    "tres_per_job": "TresPerJob",
    "tres_per_node": "TresPerNode",
    "tres_per_socket": "TresPerSocket",
    "tres_per_task": "TresPerTask",
    "tres_alloc_str": "AllocTRES",
    "partition": "Partition",
}
_JOB_NUMBERS = {
    "job_id": "JobId",
    "array_job_id": "ArrayJobId",
    "array_task_id": "ArrayTaskId",
    "het_job_id": "HetJobId",
    "priority": "Priority",
    "cpus": "NumCPUs",
    "tasks": "NumTasks",
    "cpus_per_task": "CPUs/Task",
    "node_count": "NumNodes",
    "tasks_per_node": "NtasksPerN:B:S:C",
}
_JOB_TIMES = {
    "submit_time": "SubmitTime",
    "eligible_time": "EligibleTime",
    "start_time": "StartTime",
    "end_time": "EndTime",
    "preempt_time": "PreemptTime",
}
_NODE_TEXTS = {
    "name": "NodeName",
    "gres": "Gres",
    "gres_used": "GresUsed",
    "partitions": "Partitions",
    "tres": "CfgTRES",
    "features": "AvailableFeatures",
    "active_features": "ActiveFeatures",
    "owner": "Owner",
    "mcs_label": "MCS_label",
    "instance_type": "InstanceType",
}
_NODE_NUMBERS = {
    "cpus": "CPUTot",
    "effective_cpus": "CPUEfctv",
    "alloc_cpus": "CPUAlloc",
    "sockets": "Sockets",
    "cores": "CoresPerSocket",
    "threads": "ThreadsPerCore",
    "real_memory": "RealMemory",
    "specialized_memory": "MemSpecLimit",
    "alloc_memory": "AllocMem",
    "temporary_disk": "TmpDisk",
}


class _Fields(dict[str, str]):
    def __init__(self, record: str) -> None:
        pairs = _FIELD.findall(_FREE_TEXT.sub("", record))
        super().__init__((name, "" if value in ("(null)", "N/A") else value) for name, value in reversed(pairs))
        self.record = record

    def texts(self, names: dict[str, str]) -> Object:
        return {name: self[key] for name, key in names.items() if key in self}

    def numbers(self, names: dict[str, str]) -> Object:
        return {name: int(found[0]) for name, key in names.items() if (found := re.match(r"\d+", self.get(key, "")))}

    def limit(self, name: str, read: Callable[[str], int] = int) -> int | None:
        text = self.get(name, "")
        return None if text in ("", "NONE", "UNLIMITED", "Partition_Limit") else read(text)

    def time(self, name: str) -> int:
        return _time(self.get(name, ""))


def _time(text: str) -> int:
    """scontrol prints local time and no zone, so it is taken to be this machine's."""
    with suppress(ValueError, OverflowError):
        return int(text) if text.isdecimal() else int(time.mktime(time.strptime(text, "%Y-%m-%dT%H:%M:%S")))
    return 0


def documents(lines: Iterable[str]) -> Iterator[Object]:
    """A record begins in the first column, and its other lines are indented."""
    record: list[str] = []
    config: Object = {}
    for line in map(str.rstrip, lines):
        if not line or line[0].isspace():
            record.append(line)
            continue
        yield from _document(record)
        record = [line]
        if none := _NONE.match(line):
            yield {(none[1] or none[2]).lower(): []}
        elif line.startswith("Configuration data as of"):
            yield {"last_update": _time(line.split()[-1])}
        elif setting := _CONFIG_LINE.fullmatch(line):
            config[setting[1]] = setting[2]
    yield from _document(record)
    if "ClusterName" in config:
        yield {"slurm_conf": config}


def _document(lines: list[str]) -> Iterator[Object]:
    if lines and (found := _ASSOCIATION.match(lines[0])):
        yield {"associations": [{**found.groupdict(), "record": "\n".join(lines)}]}
    if not lines or (first := lines[0].partition("=")[0]) not in _READERS:
        return
    (kind, read), fields = _READERS[first], _Fields("\n".join(lines))
    try:
        document: Object = {kind: [read(fields)]}
        if fields.get("JobState") == "RUNNING" and fields.time("StartTime"):
            document["last_update"] = fields.time("StartTime") + notation.seconds(fields["RunTime"])
    except (KeyError, ValueError):
        document = {kind: [{"unreadable": fields.get(first)}]}
    if kind == "nodes" and fields.get("Version"):
        document["meta"] = {"slurm": {"release": fields["Version"]}}
    yield document


def _node(fields: _Fields) -> Object:
    node = fields.texts(_NODE_TEXTS) | fields.numbers(_NODE_NUMBERS)
    if "State" in fields and "CfgTRES" in fields:  # Otherwise it is cut short.
        node["state"] = fields["State"].replace("*", "+NOT_RESPONDING").split("+")
    if reason := re.search(r"(?m)^ +Reason=(.*)", fields.record):
        node["reason"] = reason[1]
    return node


def _job(fields: _Fields) -> Object:
    job = fields.texts(_JOB_TEXTS) | fields.numbers(_JOB_NUMBERS)
    job |= {name: fields.time(key) for name, key in _JOB_TIMES.items()}
    job["job_state"], job["user_name"] = fields["JobState"], fields["UserId"].partition("(")[0]
    job["time_limit"] = UNLIMITED if fields["TimeLimit"] == "UNLIMITED" else fields.limit("TimeLimit", notation.minutes)
    job["time_minimum"] = fields.limit("TimeMin", notation.minutes)
    job["max_nodes"] = int(fields.get("NumNodes", "").partition("-")[2] or 0)
    job["memory_per_cpu"] = fields.limit("MinMemoryCPU", notation.megabytes)
    job["memory_per_node"] = fields.limit("MinMemoryNode", notation.megabytes)
    sharing = {"NO": "none", "NODE": "none", "USER": "user", "MCS": "mcs", "TOPO": "topo"}
    exclusive = fields.get("Exclusive")
    job["shared"] = None if exclusive == "NO" else sharing.get(exclusive or fields.get("OverSubscribe", ""))
    if not fields.get("ArrayTaskId", "0").isdecimal():
        job["array_task_string"] = fields["ArrayTaskId"]
    shares = re.findall(r"(?<!\S)Nodes=(\S+) CPU_IDs=\S* Mem=\S* GRES=(\S*)", fields.record)
    job["gres_detail"] = [share for nodes, share in shares for _ in notation.hosts(nodes)]
    return job


def _partition(fields: _Fields) -> Object:
    def memory(prefix: str) -> Object:
        return {f"partition_memory_per_{each.lower()}": fields.limit(prefix + each) or 0 for each in ("CPU", "Node")}

    older = {"NODE": ("OverSubscribe", "EXCLUSIVE"), "TOPO": ("ExclusiveTopo", "YES"), "USER": ("ExclusiveUser", "YES")}
    exclusive = next((mode for mode, (name, value) in older.items() if fields.get(name) == value), "NO")
    return {
        "name": fields["PartitionName"],
        "partition": {"state": fields["State"], "exclusive": fields.get("Exclusive", exclusive)},
        "flags": [flag for name, flag in _PARTITION_FLAGS.items() if fields.get(name) == "YES"],
        "preempt_mode": fields.get("PreemptMode"),
        "priority": {"tier": fields.limit("PriorityTier")},
        "groups": fields.texts({"allowed": "AllowGroups"}),
        "accounts": fields.texts({"allowed": "AllowAccounts", "deny": "DenyAccounts"}),
        "qos": fields.texts({"allowed": "AllowQos", "deny": "DenyQos", "assigned": "QoS"}),
        "nodes": fields.texts({"allowed_allocation": "AllocNodes"}),
        "select_type": fields.get("SelectTypeParameters"),
        "minimums": {"nodes": fields.limit("MinNodes")},
        "maximums": {
            "nodes": fields.limit("MaxNodes"),
            "time": fields.limit("MaxTime", notation.minutes),
            "cpus_per_node": fields.limit("MaxCPUsPerNode"),
            "cpus_per_socket": fields.limit("MaxCPUsPerSocket"),
            **memory("MaxMemPer"),
        },
        "defaults": {
            "time": fields.limit("DefaultTime", notation.minutes),
            "job": fields.get("JobDefaults"),
            **memory("DefMemPer"),
        },
    }


def _reservation(fields: _Fields) -> Object:
    cores = re.findall(r"NodeName=(\S+) CoreIDs=(\d\S*)", fields.record)
    return {
        "name": fields["ReservationName"],
        "node_list": fields["Nodes"],
        "start_time": 0 if fields["State"] == "ACTIVE" else fields.time("StartTime"),
        "end_time": fields.time("EndTime"),
        "core_specializations": [{"node": node, "core": ids} for node, ids in cores],
        **fields.texts(
            {"flags": "Flags", "users": "Users", "accounts": "Accounts", "groups": "Groups", "tres": "TRES"}
        ),
    }


def association(record: str) -> tuple[Qos, str]:
    """Its limits, and the account above it. A site has thousands, so one is read only when a job needs it."""
    fields = _Fields(record)
    limits = _qos(fields)
    if most := re.match(r"(\d+)\((\d+)\)", fields.get("MaxJobs", "")):
        limits["per_user"] = {JOBS: int(most[1])}
        limits["used"][f"user {fields['UserName'].partition('(')[0]}"] = {JOBS: int(most[2])}
    return Qos(**limits), fields.get("ParentAccount", "").partition("(")[0]


def _qos(fields: _Fields) -> Object:
    """From `scontrol show assoc_mgr`, where each limit is written LIMIT(USED), and N is none."""

    def read(of: _Fields, tres: str, jobs: str = "") -> tuple[dict[str, int], dict[str, int]]:
        found = _LIMIT.findall(f"{of.get(tres, '')},{of.get(jobs, '')}")
        limits = {name or JOBS: int(most) for name, most, _ in found if most != "N"}
        return limits, {name or JOBS: int(float(used)) for name, _, used in found if used}

    group, used = read(fields, "GrpTRES", "GrpJobs")
    qos: Object = {
        "name": (fields.get("QOS") or fields["Account"]).partition("(")[0],
        "group": group,
        "used": {"": used},
    }
    for name, lines in re.findall(r"(?m)^ {6}([^\s(]+).*((?:\n {8}.*)+)", fields.record):
        for who, suffix in (("user", "PU"), ("account", "PA")):
            if f"MaxJobs{suffix}=" in lines:
                qos[f"per_{who}"], used = read(_Fields(lines), f"MaxTRES{suffix}", f"MaxJobs{suffix}")
                qos["used"][f"{who} {name}"] = used
    return qos | {
        "per_job": read(fields, "MaxTRESPJ")[0],
        "per_node": read(fields, "MaxTRESPN")[0],
        "least": read(fields, "MinTRESPJ")[0],
        "is_whole": "per_user" in qos,
        "max_minutes": fields.limit("MaxWallPJ") or UNLIMITED,
    }


_READERS: dict[str, tuple[str, Callable[[_Fields], Object]]] = {
    "NodeName": ("nodes", _node),
    "JobId": ("jobs", _job),
    "PartitionName": ("partitions", _partition),
    "ReservationName": ("reservations", _reservation),
    "QOS": ("qos", _qos),
}
