"""Reads a batch script's #SBATCH lines as sbatch does. Nothing in it is run or expanded."""

import re
import shlex
from collections.abc import Iterator

from gputally.errors import InputError
from gputally.fit import MOST_COPIES
from gputally_ingest_slurm.jobs.request import Request, array_tasks
from gputally_ingest_slurm.output import notation
from gputally_schedulers.verdicts import line_error

_SHORT = dict(
    pair.split(":")
    for pair in """a:array A:account b:begin B:extra-node-info c:cpus-per-task C:constraint d:dependency D:chdir e:error
    F:nodefile G:gpus H:hold i:input J:job-name k:no-kill L:licenses m:distribution M:clusters n:ntasks N:nodes o:output
    O:overcommit p:partition q:qos Q:quiet s:oversubscribe S:core-spec t:time v:verbose w:nodelist W:wait
    x:exclude""".split()  # noqa: SIM905
)
_JUDGED = """account array begin constraint cpus-per-gpu cpus-per-task distribution exclude gpus gpus-per-node
    gpus-per-task gres mem mem-per-cpu mem-per-gpu nodelist nodes ntasks ntasks-per-node partition qos reservation
    tasks-per-node time time-min tmp tres-per-task""".split()  # noqa: SIM905
_HARMLESS = """acctg-freq chdir comment container container-id cpu-freq error export export-file gpu-bind gpu-freq input
    job-name kill-on-invalid-dep mail-type mail-user mem-bind open-mode output prefer profile signal tres-bind
    wait-all-nodes wckey""".split()  # noqa: SIM905
_NOT_JUDGED = """batch bb bbf cluster-constraint clusters core-spec cores-per-socket deadline delay-boot dependency
    extra extra-node-info gid gpus-per-socket gres-flags hint licenses mcs-label mincpus network nodefile
    ntasks-per-core ntasks-per-gpu ntasks-per-socket priority segment sockets-per-node switches thread-spec
    threads-per-core uid""".split()  # noqa: SIM905
_HARMLESS_SWITCHES = """get-user-env ignore-pbs nice no-kill no-requeue oom-kill-step oversubscribe parsable propagate
    quiet requeue use-min-nodes verbose wait""".split()  # noqa: SIM905
_SWITCHES = [*_HARMLESS_SWITCHES, "exclusive", "hold", "contiguous", "overcommit", "reboot", "spread-job"]
_OPTIONS = [*_JUDGED, *_HARMLESS, *_NOT_JUDGED, *_SWITCHES]
_NUMBERS = {
    "ntasks": "tasks",
    "ntasks-per-node": "tasks_per_node",
    "tasks-per-node": "tasks_per_node",
    "cpus-per-task": "cpus_per_task",
    "cpus-per-gpu": "cpus_per_gpu",
}
_LIKE_A_DIRECTIVE = re.compile(r"\s*#SBATCH\s+-", re.IGNORECASE)
_LONGEST_LINE = 8192


def read_script(text: str) -> tuple[Request, list[str]]:
    """The job, and what its author should know about lines that sbatch leaves out."""
    lines = text.split("\n")
    start = next((at for at, line in enumerate(lines) if line.startswith(("#!", "#SBATCH"))), 0)
    notes = [] if text.startswith("#!") else ["sbatch needs a first line such as #!/bin/bash"]
    given: dict[str, tuple[int, str]] = {}
    doubts, ignored, in_head = [], [], True
    for number, line in enumerate(lines[start:], start + 1):
        if in_head and line.startswith("#SBATCH"):
            if re.match(r"\s*(?:hetjob|packjob)\b", line[7:], re.IGNORECASE):
                doubts.append("a heterogeneous job")
                break
            for name, value in _options(line[7:], number):
                given.pop(name, None)  # The last one counts.
                given[name] = number, value
        elif _LIKE_A_DIRECTIVE.match(line):
            ignored.append(number)
        elif in_head and line.startswith(("#PBS", "#BSUB")):
            doubts.append("#PBS or #BSUB lines")
        in_head = in_head and line.strip()[:1] in ("", "#")
    if ignored:
        rule = "#SBATCH must be in capitals, at the start of its line, and above the first command"
        notes.append(f"sbatch ignores line {ignored[0]}{' and others' if ignored[1:] else ''}: {rule}")
    request = _request(given)
    request.doubts = list(dict.fromkeys([*doubts, *request.doubts]))
    if not request.gpus and not request.doubts:
        hint = notes[-1] if ignored else "add a line such as #SBATCH --gres=gpu:1"
        raise InputError(f"this batch script asks for no GPU; {hint}")
    return request, notes


def _options(line: str, number: int) -> Iterator[tuple[str, str]]:
    try:
        if len(line) > _LONGEST_LINE:
            raise ValueError(f"it is longer than {_LONGEST_LINE:,} characters")
        words = shlex.split(line, comments=True)[::-1]
    except ValueError as error:
        raise InputError(f"line {number} cannot be read: {str(error).lower()}") from None
    while words:
        word = words.pop()
        if word.startswith("--") and word[2:]:
            name, equals, value = word[2:].partition("=")
            name = _in_full(name, number)
        elif word[:1] == "-" and word[1:2] in _SHORT:
            name, equals, value = _SHORT[word[1]], word[2:], word[2:]
            if name in _SWITCHES and value and name != "no-kill":
                words.append(f"-{value}")
                value = ""
        else:
            raise line_error(number, f"sbatch does not understand {word[:40]!r}; write --option=value with no spaces")
        if not equals and name not in _SWITCHES and words and (name in _OPTIONS or words[-1][:1] != "-"):
            value = words.pop()
        elif not equals and name not in _SWITCHES and name in _OPTIONS:
            raise line_error(number, f"--{name} needs a value")
        yield name, value


def _in_full(name: str, number: int) -> str:
    """sbatch takes any start of a name that only one option has. A site's plugins may add options."""
    matches = [name] if name in _OPTIONS else [each for each in _OPTIONS if each.startswith(name)]
    if len(matches) > 1:
        raise line_error(number, f"--{name} could be --{matches[0]} or --{matches[1]}")
    if (meant := name.lower().replace("_", "-")) != name and meant in _OPTIONS:
        raise line_error(number, f"sbatch does not know --{name}; write --{meant}")
    return matches[0] if matches else name[:40]


def _request(given: dict[str, tuple[int, str]]) -> Request:
    request = Request()
    for name, (number, value) in given.items():
        try:
            _apply(request, name, value)
        except ValueError as error:
            hint = "; sbatch does not expand variables" if "$" in value else ""
            raise line_error(number, f"--{name} is wrong: {error}{hint}") from None
    for group in (("mem", "mem-per-cpu", "mem-per-gpu"), ("cpus-per-task", "cpus-per-gpu")):
        if len(both := [name for name in group if name in given]) > 1:
            raise line_error(given[both[1]][0], f"--{both[0]} and --{both[1]} cannot be used together")
    if "gres" in given and "gpu" in given["gres"][1] and "gpus-per-node" in given:
        request.doubts.append("both --gres=gpu and --gpus-per-node")
    return request


def _count(value: str, least: int = 1) -> int:
    if not (value.isascii() and value.isdecimal() and least <= int(value[:20]) <= 1_000_000):
        raise ValueError(f"{value[:40]!r} is not a whole number from {least} to 1,000,000")
    return int(value)


def _apply(request: Request, name: str, value: str) -> None:
    match name:
        case _ if name in _NUMBERS:
            setattr(request, _NUMBERS[name], _count(value))
        case "gres":
            request.ask("node", value)
        case "gpus" | "gpus-per-node" | "gpus-per-task":
            for part in value.split(","):
                _count(part.rpartition(":")[2], 0)
            wanted = ",".join(f"gpu:{part}" for part in value.split(","))
            request.ask("job" if name == "gpus" else "node" if name == "gpus-per-node" else "task", wanted)
        case "tres-per-task":
            request.ask("task", value)
            request.cpus_per_task = notation.tres(value.replace("cpu:", "cpu=")).get("cpu", request.cpus_per_task)
        case "nodes" if not re.search("[,:]", value):
            least, _, most = value.partition("-")
            request.min_nodes, request.max_nodes = _count(least), _count(most or least, _count(least))
            if request.min_nodes > MOST_COPIES:
                raise ValueError(f"at most {MOST_COPIES:,} nodes are judged")
        case "mem" | "mem-per-cpu" | "mem-per-gpu":
            size = notation.megabytes(value)
            request.memory = ("node" if name == "mem" or not size else "cpu" if "cpu" in name else "gpu"), size
        case "tmp":
            request.disk = notation.megabytes(value)
        case "time":
            request.minutes = notation.minutes(value) or notation.UNLIMITED
        case "time-min":
            request.least_minutes = notation.minutes(value)
        case "partition":
            request.partitions = tuple(dict.fromkeys(filter(None, value.split(","))))
        case "account" | "qos":
            setattr(request, name, value.lower() or None)
        case "constraint" | "reservation":
            setattr(request, name, value)
        case "nodelist" if "/" not in value:  # With a slash, it names a file.
            request.nodes = tuple(dict.fromkeys(notation.hosts(value)))
        case "exclude" if "/" not in value:
            request.excluded = frozenset(notation.hosts(value))
        case "exclusive" if value in ("", "user"):
            request.exclusive = value or "node"
        case "array":
            if not re.fullmatch(r"\[?[\d,:-]+\]?(?:%\d+)?", value):
                raise ValueError(f"{value[:40]!r} is not a list such as 0-15%4")
            request.copies = array_tasks(value)[1]
            request.last_index = max(map(int, re.findall(r"(?<![%:\d])\d+", value)))
        case "hold":
            request.held = "It is submitted on hold (--hold)"
        case "begin" if re.fullmatch(r"now\+0*[1-9]\w*|tomorrow", value):
            request.held = f"It asks to begin later (--begin={value})"
        case "begin" if value == "now":
            pass
        case "distribution" if not re.search("arbitrary|plane", value):
            pass
        case _ if name not in _HARMLESS and name not in _HARMLESS_SWITCHES:
            request.doubts.append(f"--{name}")
