"""From a submit file's commands to job ads, as far as matching needs them."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass, field
from fractions import Fraction

from gputally.errors import InputError
from gputally_ingest_htcondor.classads.attributes import Attributes, expression
from gputally_ingest_htcondor.classads.library import CannotEvaluate, InvalidExpression, parsed
from gputally_ingest_htcondor.classads.syntax import parts_of, source_of
from gputally_ingest_htcondor.submit.macros import UNKNOWN, Macros
from gputally_ingest_htcondor.submit.statements import TRUTH, Queue, Version, queue_statements
from gputally_schedulers.judging import Pace
from gputally_schedulers.verdicts import line_error

LONGEST_EXPRESSION = 8000
MOST_COMMANDS = 300
MOST_KINDS = 50
"""Of jobs in one file that differ in what they ask of a machine."""
_SIZE = re.compile(r"([0-9]{1,18}(?:\.[0-9]{0,9})?|\.[0-9]{1,9})\s*+(?:([KMGT])B?)?(?:\s*,.*)?", re.IGNORECASE)
_SIZES = {"requestmemory": 2**20, "requestdisk": 2**10, "gpusminmemory": 2**20}
_EXPRESSIONS = {
    "requirements": "requirements",
    "require_gpus": "requiregpus",
    "gpus_minimum_memory": "gpusminmemory",
    "gpus_minimum_capability": "gpusmincapability",
    "gpus_maximum_capability": "gpusmaxcapability",
    "gpus_minimum_runtime": "gpusminruntime",
    "priority": "jobprio",
    "max_materialize": "jobmaterializelimit",
    "allowed_execute_duration": "allowedexecuteduration",
    "allowed_job_duration": "allowedjobduration",
    "job_max_vacate_time": "jobmaxvacatetime",
    "max_job_retirement_time": "maxjobretirementtime",
    "checkpoint_exit_code": "successcheckpointexitcode",
}
_STRINGS = {
    "executable": "cmd",
    "batch_name": "jobbatchname",
    "docker_image": "dockerimage",
    "container_image": "containerimage",
    "accounting_group": "acctgroup",
    "accounting_group_user": "acctgroupuser",
    "project_name": "projectname",
    "concurrency_limits": "concurrencylimits",
    "should_transfer_files": "shouldtransferfiles",
    "when_to_transfer_output": "whentotransferoutput",
}
_URLS = ("transfer_input_files", "transfer_output_files", "transfer_output_remaps", "output_destination")
_LATER = ("deferral_time", "cron_minute", "cron_hour", "cron_day_of_month", "cron_month", "cron_day_of_week")
_OTHERS = ("universe", "hold", "cuda_version", "transfer_plugins", "docker_network_type", "encrypt_execute_directory")
_COMMANDS = {name: name for name in (*_EXPRESSIONS, *_STRINGS, *_URLS, *_LATER, *_OTHERS)}
# condor_submit also takes the attribute's name for these.
_COMMANDS |= {attribute: name for name, attribute in _EXPRESSIONS.items() if "gpus" in name}
_COMMANDS |= {f"request{name}": f"request_{name}" for name in ("cpus", "memory", "disk", "gpus")}
_COMMANDS |= {"shouldtransferfiles": "should_transfer_files", "accountinggroup": "accounting_group"}
_MISSPELT = {"request_gpu": "request_gpus", "request_cpu": "request_cpus", "request_gpu_memory": "gpus_minimum_memory"}
_MISSPELT |= {"request_gpus_memory": "gpus_minimum_memory"}
UNIVERSES = {"vanilla": 5, "docker": 5, "container": 5, "scheduler": 7, "grid": 9, "java": 10, "parallel": 11}
UNIVERSES |= {"local": 12, "vm": 13}
_GPU_LIMITS = {
    "gpusmincapability": "Capability >= GPUsMinCapability",
    "gpusmaxcapability": "Capability <= GPUsMaxCapability",
    "gpusminmemory": "GlobalMemoryMb >= GPUsMinMemory",
    "gpusminruntime": "MaxSupportedVersion >= GPUsMinRuntime",
}
_SYSTEM = frozenset({"opsys", "opsysandver", "opsyslongname", "opsysshortname", "opsysname", "opsyslegacy"})
_SCHEME = re.compile(r"(?<![\w.+-])(?:[\w.-]+\+)?([A-Za-z][\w.-]*)://")
_FIRST_WITH_PROJECT_NAME = (25,)
_MAY_END_AT_QUEUE, _ENDS_AT_QUEUE = (25, 1), (25, 14)
"""SUBMIT_PREVENT_MULTI_QUEUE came to be on by default between these versions."""
_DECIDING = ("hold", "jobmaterializelimit", "cuda_version", "encrypt_execute_directory")
"""They can stop a job although no expression names them."""
_LOCAL_FILES = "-"
_WORD = re.compile(r"\w+")
SUBMITTERS_ARCH = "gputallyarch"
"""condor_submit asks for the architecture of the machine that it runs on. The judge supplies this attribute."""
OWN_REQUIREMENTS = "gputallyrequirements"
"""The text of the requirements that the user wrote."""

Commands = dict[str, tuple[str, int]]
"""Each one's value and line."""


@dataclass
class Kind:
    """The jobs of a file that ask the same of a machine."""

    ad: Attributes
    count: int = 0
    unknown: dict[str, str] = field(default_factory=dict)
    """The attributes whose values are not known, and why."""
    doubt: str | None = None
    """Why it cannot be judged at all."""


@dataclass
class Submission:
    kinds: list[Kind]
    caveats: list[str] = field(default_factory=list)
    macros: Collection[str] = ()
    """The names that the file defines."""
    refusal: str | None = None


async def read_submit_file(text: str, usual: Attributes, asked: Collection[str], version: Version) -> Submission:
    """`usual` is what every job has. `asked` names the job attributes that any slot looks at."""
    macros, pace, after_queue = Macros(), Pace(), None
    kinds: dict[tuple[tuple[str, str], ...], Kind] = {}
    for queue in queue_statements(text, macros, version):
        await pace.pause()
        if isinstance(queue, int):
            after_queue = after_queue or (queue if kinds else None)
            continue
        if not queue.processes:
            continue
        if version < _FIRST_WITH_PROJECT_NAME:
            macros.values.pop("project_name", None)
        commands, varying = _first_commands(macros, queue)
        labels = _labels(commands, asked)
        varying = {name: key for name, key in varying.items() if name not in labels}
        for process in queue.processes if varying else queue.processes[:1]:
            await pace.pause()
            macros.of_the_process = process
            commands |= {name: (_value(macros, key), macros.lines[key]) for name, key in varying.items()}
            macros.spend(len(commands) // 20, queue.line)
            identity = tuple((name, value) for name, (value, _) in commands.items() if name not in labels)
            if identity not in kinds:
                if len(kinds) == MOST_KINDS:
                    raise line_error(queue.line, f"the file has more than {MOST_KINDS} different kinds of job")
                kinds[identity] = await _kind(commands, usual, queue.line)
            kinds[identity].count += 1 if varying else len(queue.processes)
        macros.of_the_process = {}
    caveats = [f"Line {n}: $({name[:40]}) is not defined, so it is empty" for name, n in macros.undefined.items()][:3]
    caveats += [
        f"Line {macros.lines[wrong]}: HTCondor ignores {wrong}. Did you mean {right}?"
        for wrong, right in _MISSPELT.items()
        if wrong in macros.values
    ]
    if not any(kind.ad.get("requestgpus") for kind in kinds.values()):
        hint = f" {caveats[-1]}" if caveats else " Add the line: request_gpus = 1"
        raise InputError(f"this job asks for no GPU, and gputally knows only GPU machines.{hint}")
    submission = Submission(list(kinds.values()), caveats, macros.values.keys())
    if after_queue and version >= _ENDS_AT_QUEUE:
        submission.refusal = f"Line {after_queue} follows the queue statement, which this pool's HTCondor refuses"
    elif after_queue and version >= _MAY_END_AT_QUEUE:
        caveats.append(f"Line {after_queue} follows the queue statement, which this pool's HTCondor may refuse")
    return submission


def _first_commands(macros: Macros, queue: Queue) -> tuple[Commands, dict[str, str]]:
    """The first job's commands, and the macro behind each one that may differ for the others."""
    for name in queue.processes[0].keys() - macros.values.keys():
        if _command(name):  # As in `queue request_gpus in (1, 2)`.
            macros.define(name, "", queue.line)
    macros.of_the_process = queue.processes[0]
    macros.spend(len(macros.values) // 10, queue.line)
    commands: Commands = {}
    varying = {}
    for key in macros.values:
        if command := _command(key):
            macros.varies = key in macros.of_the_process
            commands[command] = _value(macros, key), macros.lines[key]
            if macros.varies:
                varying[command] = key
            if len(commands) > MOST_COMMANDS:
                raise line_error(macros.lines[key], f"the job has more than {MOST_COMMANDS} attributes")
    return commands, varying


def _labels(commands: Commands, asked: Collection[str]) -> set[str]:
    """The commands that nothing looks at. One such as `+Seed = $(Process)` does not make each job a kind of its own."""
    used = {*asked, *(word for value, _ in commands.values() for word in _WORD.findall(value.lower()))}
    attributes = {name: name[3:] for name in commands if name.startswith("my.")}
    attributes |= {name: _STRINGS[name] for name in ("executable", "batch_name")}
    return {name for name, own in attributes.items() if own not in used and not own.startswith(("requ", "gpus"))}


def _command(key: str) -> str | None:
    if key in ("my.owner", "my.user"):
        return None  # The schedd sets these.
    own = key.startswith("my.") or (re.match(r"request_[^_].", key) and key not in _MISSPELT)
    return key if own else _COMMANDS.get(key)


def _value(macros: Macros, key: str) -> str:
    value = macros.of_the_process[key] if key in macros.of_the_process else macros.value(key)
    if key in _URLS and value:
        return " ".join(sorted(set(_SCHEME.findall(value.lower())))) or _LOCAL_FILES
    return value


async def _kind(commands: Commands, usual: Attributes, line: int) -> Kind:
    given = {name: value for name, (value, _) in commands.items() if value}
    kind, pace = Kind(dict(usual)), Pace()
    ad = kind.ad
    for name in sorted(given, key=lambda name: name.startswith("my.")):
        await pace.pause()
        value, at = commands[name]
        attribute = _EXPRESSIONS.get(name) or re.sub(r"^request_", "request", name).removeprefix("my.")
        if name in _LATER:
            ad["deferraltime"] = 0
        elif UNKNOWN in value:
            attribute = _STRINGS.get(name, attribute)
            ad[attribute] = True
            kind.unknown[attribute] = f"line {at} uses a value that only condor_submit can compute, such as $ENV()"
        elif name in _STRINGS:
            ad[_STRINGS[name]] = value.replace("/Expr(", "/expr(")
        elif name not in (*_URLS, *_OTHERS):
            ad[attribute] = _attribute(name, attribute, value, at)
    universe = given.get("universe", "vanilla").lower()
    if universe not in UNIVERSES:
        raise line_error(commands["universe"][1], f"the universe must be one of: {', '.join(UNIVERSES)}")
    if not given.keys() & {"executable", "docker_image", "container_image"} and universe not in ("vm", "grid"):
        raise line_error(line, "the job has no executable, so condor_submit would refuse it")
    if universe in ("docker", "container") and ad.keys().isdisjoint(("dockerimage", "containerimage")):
        raise line_error(line, f"the job has no {universe}_image, so condor_submit would refuse it")
    ad["shouldtransferfiles"] = _transfer_mode(str(ad["shouldtransferfiles"]).upper(), commands, line)
    ad["jobuniverse"], ad["jobstatus"] = UNIVERSES[universe], 5 if TRUTH.get(given.get("hold", "").lower()) else 1
    if "acctgroup" in ad:
        ad.setdefault("accountinggroup", f"{ad['acctgroup']}.{ad.setdefault('acctgroupuser', ad['owner'])}")
    if cause := kind.unknown.get("acctgroup") or kind.unknown.get("acctgroupuser"):
        kind.unknown["accountinggroup"] = cause
    kind.doubt = next(filter(None, map(kind.unknown.get, _DECIDING)), None)
    if "containerimage" in ad or "dockerimage" in ad:
        ad["wantcontainer" if universe == "container" or "dockerimage" not in ad else "wantdocker"] = True
    image = given.get("container_image", "")
    if UNKNOWN in image and not (image.startswith("docker:") or image.endswith((".sif", "/"))):
        kind.doubt = kind.unknown["containerimage"]  # The sort of image decides what the machine needs.
    _add_gpu_limits(ad)
    if "my.requirements" not in given:
        ad[OWN_REQUIREMENTS] = expression(ad.get("requirements")) or ""
        ad["requirements"] = f"/Expr({' && '.join(_clauses(ad, given))})/"
    return kind


def _transfer_mode(mode: str, commands: Commands, line: int) -> str:
    mode = {"TRUE": "YES", "FALSE": "NO"}.get(mode, mode)
    stated, line = commands.get("should_transfer_files", ("", line))
    if mode not in ("YES", "NO", "IF_NEEDED") or UNKNOWN in stated:
        raise line_error(line, "should_transfer_files is YES, NO or IF_NEEDED")
    for name in ("transfer_input_files", "transfer_output_files", "when_to_transfer_output"):
        value, at = commands.get(name, ("", 0))
        if (value and mode == "NO") or (stated and mode == "IF_NEEDED" and value.upper() == "ON_EXIT_OR_EVICT"):
            raise line_error(at, f"{name} needs should_transfer_files = YES")
    when, at = commands.get("when_to_transfer_output", ("", 0))
    if when.upper() not in ("", "ON_EXIT", "ON_EXIT_OR_EVICT", "ON_SUCCESS") and UNKNOWN not in when:
        raise line_error(at, "when_to_transfer_output is ON_EXIT, ON_EXIT_OR_EVICT or ON_SUCCESS")
    return "YES" if when.upper() == "ON_EXIT_OR_EVICT" else mode


def _attribute(name: str, attribute: str, value: str, line: int) -> object:
    if not name.startswith("my."):
        if attribute in _SIZES and (size := _SIZE.fullmatch(value)):
            unit = 1024 ** ("KMGT".index(size[2].upper()) + 1) if size[2] else _SIZES[attribute]
            return math.ceil(Fraction(size[1]) * unit / _SIZES[attribute])
        if attribute == "gpusminruntime" and (version := re.fullmatch(r"([0-9]{1,3})(?:\.([0-9]{1,2}))?", value)):
            return int(version[1]) * 1000 + int(version[2] or 0) * 10
    if re.fullmatch(r"-?(?:0|[1-9][0-9]{0,17})(?:\.[0-9]{1,9})?", value):
        return float(value) if "." in value else int(value)
    if re.fullmatch(r'"(?!/Expr\()[^"\\]*"', value):
        return value[1:-1]
    if value.lower() in ("true", "false", "undefined"):
        return TRUTH.get(value.lower())
    shown = name.replace("my.", "+")[:60]
    if len(value) > LONGEST_EXPRESSION:
        raise line_error(line, f"{shown} is longer than {LONGEST_EXPRESSION:,} characters")
    source = re.sub(r'\\(?!")', r"\\\\", value)  # In a submit file a backslash escapes only a quote.
    try:
        parts_of(source)
    except CannotEvaluate as error:
        raise line_error(line, f"{shown} {error}") from None
    try:
        parsed(source)
    except InvalidExpression as error:
        raise line_error(line, f"{shown} {error}{_hint(attribute, value)}") from None
    except CannotEvaluate:
        pass  # There is no library here. Matching will say so.
    return f"/Expr({source})/"


def _hint(attribute: str, value: str) -> str:
    if "#" in value:
        return ". A comment must have a line of its own"
    if not value.isascii():
        return '. Look for a character that is not ASCII, such as a curly quote in place of "'
    return ". Write a size such as 4GB or 512MB" if attribute in _SIZES else ""


def _names_in(value: object) -> set[str]:
    source = expression(value)
    return {name for scope, name in parts_of(source).references if scope != "my"} if source else set()


def _add_gpu_limits(ad: Attributes) -> None:
    """A limit is left out where `require_gpus` speaks of the same property."""
    own = [f"({source_of(ad['requiregpus'])})"] if "requiregpus" in ad else []
    named = _names_in(ad.get("requiregpus"))
    added = [clause for limit, clause in _GPU_LIMITS.items() if limit in ad and clause.split()[0].lower() not in named]
    if added:
        ad["requiregpus"] = f"/Expr({' && '.join(own + added)})/"


def _clauses(ad: Attributes, given: dict[str, str]) -> list[str]:
    """The user's requirements and those that condor_submit adds. Amounts are compared apart."""
    named = _names_in(ad.get("requirements"))
    clauses = [f"({source_of(ad['requirements'])})"] if "requirements" in ad else []
    clauses += [] if "arch" in named else [f"TARGET.Arch == MY.{SUBMITTERS_ARCH}"]
    if ad["jobuniverse"] == UNIVERSES["java"]:
        clauses.append("TARGET.HasJava")
    elif ad.get("wantdocker"):
        clauses.append("TARGET.HasDocker")
        if (network := given.get("docker_network_type", "host")) not in ("host", "none", "nat"):
            clauses.append(f"stringListMember({source_of(network.replace('/', ''))}, TARGET.DockerNetworks)")
    elif ad.get("wantcontainer"):
        image = given.get("container_image") or str(ad.get("containerimage", "docker:"))
        sort = "DockerURL" if image.startswith("docker:") else "SIF" if image.endswith(".sif") else "SandboxImage"
        clauses += ["TARGET.HasContainer", f"TARGET.Has{sort}"]
    elif named.isdisjoint(_SYSTEM):
        clauses.append('TARGET.OpSys == "LINUX"')
    if TRUTH.get(given.get("encrypt_execute_directory", "").lower()):
        clauses.append("TARGET.HasEncryptExecuteDirectory")
    if cuda := re.fullmatch(r"([0-9]{1,3})(?:\.([0-9]{1,2}))?", given.get("cuda_version", "")):
        clauses.append(f"TARGET.CUDAMaxSupportedVersion >= {int(cuda[1]) * 1000 + int(cuda[2] or 0)}")
    return clauses + _transfer_clauses(ad["shouldtransferfiles"], given, named)


def _transfer_clauses(transfer: str, given: dict[str, str], named: set[str]) -> list[str]:
    shared = [] if "filesystemdomain" in named else ["TARGET.FileSystemDomain == MY.FileSystemDomain"]
    if transfer == "NO" or "hasfiletransfer" in named:
        return shared if transfer == "NO" else []
    own = set(_WORD.findall(given.get("transfer_plugins", "").lower()))
    schemes = sorted({scheme for name in _URLS for scheme in given.get(name, "").split()} - own - {_LOCAL_FILES})[:20]
    sent = ["TARGET.HasJobTransferPlugins" if own else "TARGET.HasFileTransfer"]
    if "hasfiletransferpluginmethods" not in named:
        sent += [f'stringListIMember("{scheme[:40]}", TARGET.HasFileTransferPluginMethods)' for scheme in schemes]
    return [f"({shared[0]} || {' && '.join(sent)})"] if shared and transfer == "IF_NEEDED" else sent
