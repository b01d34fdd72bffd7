"""Spreads a job's tasks and GPUs over nodes that are open to it."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gputally_core.states.usage import rounded_up
from gputally_ingest_slurm.jobs.request import Request
from gputally_ingest_slurm.output.notation import UNLIMITED
from gputally_schedulers.judging import Pace


class Room(NamedTuple):
    """What one node has for the job."""

    gpus: int
    cpus: int
    memory: int
    step: int
    all_memory: int
    whole: bool
    """The job takes all of the node."""


class Part(NamedTuple):
    tasks: int
    gpus: int


@dataclass
class Placed:
    copies: int = 0
    by_node: Counter[str] = field(default_factory=Counter)
    first: dict[str, int] = field(default_factory=dict)
    """What the first copy takes, by TRES."""
    most_on_a_node: dict[str, int] = field(default_factory=dict)


class Layout:
    """A request, with its defaults filled in. Raises ValueError if its numbers contradict each other."""

    def __init__(
        self, request: Request, memory: tuple[str, int], cpus_per_gpu: int, most_per_cpu: int, most_memory: int
    ) -> None:
        self._most_memory = most_memory
        self._memory, self._cpus_per_gpu, self._most_per_cpu = memory, cpus_per_gpu, most_per_cpu
        self._cpus_per_task, self._per_node = request.cpus_per_task or 1, request.tasks_per_node
        self.node_gpus, self._task_gpus, self._job_gpus = (request.amount(per) for per in ("node", "task", "job"))
        self._tasks, self.least, self.most = request.tasks, request.min_nodes, request.max_nodes
        self._offers: dict[Room, Part | str] = {}
        # From an exact number of nodes sbatch takes one task for each, but not if --cpus-per-task is given.
        tasks_by_nodes = self.least == self.most > 0 and (self._per_node or not request.cpus_per_task)
        if self._task_gpus and not (self._tasks or self._job_gpus or tasks_by_nodes):
            raise ValueError("--gpus-per-task needs --ntasks or --gpus")
        if self._task_gpus and self.node_gpus:
            tasks, rest = divmod(self.node_gpus, self._task_gpus)
            if rest or self._per_node not in (0, tasks):
                raise ValueError("Its GPUs for each node do not agree with its GPUs for each task")
            self._per_node = tasks
        if self._job_gpus and (each := self.node_gpus or self._task_gpus):
            self._divide(each)
        self.chooses_among_nodes = 0 < self.most < len(request.nodes)
        self.least = max(1, self.least, 0 if self.chooses_among_nodes else len(request.nodes))
        if self._tasks:
            self.least = min(self.least, max(self._tasks, 0 if self.chooses_among_nodes else len(request.nodes)))
        self.most = self.most or max(self.least, self._tasks or self._job_gpus)
        self.most = min(self.most, self._tasks or UNLIMITED, self._job_gpus or UNLIMITED)
        if self.least > self.most:
            raise ValueError(f"It asks for {self.least} nodes, but for fewer GPUs or tasks than that")
        if self._tasks and self._per_node:
            if self._tasks > self._per_node * self.most:
                raise ValueError(f"{self._tasks} tasks do not fit on {self.most} nodes with {self._per_node} on each")
            self.least = self.most = max(self.least, -(-self._tasks // self._per_node))

    def _divide(self, each: int) -> None:
        count, rest = divmod(self._job_gpus, each)
        given = (self.least, self.most) if self.node_gpus else (self._tasks, self._tasks)
        if rest or not (given[0] or count) <= count <= (given[1] or count):
            raise ValueError("Its --gpus does not agree with its GPUs for each node or task")
        if self.node_gpus:
            self.least = self.most = count
        else:
            self._tasks = count
        self._job_gpus = 0

    def cost(self, part: Part, room: Room) -> tuple[int, int]:
        cpus = rounded_up(max(part.tasks * self._cpus_per_task, part.gpus * self._cpus_per_gpu), room.step)
        cpus = max(cpus, room.cpus) if room.whole else cpus
        per, amount = self._memory
        memory = amount * {"node": 1, "cpu": cpus, "gpu": room.gpus if room.whole else part.gpus}[per]
        memory = memory or min(room.all_memory, self._most_memory)
        if self._most_per_cpu and amount:  # Slurm gives more CPUs to a job that wants more memory for each.
            cpus = max(cpus, rounded_up(-(-memory // self._most_per_cpu), room.step))
        return cpus, memory

    def _part(self, tasks: int, gpus: int = 1) -> Part:
        return Part(tasks, max(self.node_gpus, tasks * self._task_gpus, gpus))

    def _lacking(self, part: Part, room: Room) -> str | None:
        cpus, memory = self.cost(part, room)
        if part.gpus > min(room.gpus, self.node_gpus or UNLIMITED):
            return "gpus"
        return "cpu" if cpus > room.cpus else "memory" if memory > min(room.memory, self._most_memory) else None

    def smallest(self) -> Part:
        """The least that each of its nodes must take. On one node, that is all of it."""
        if self.most == 1:
            return self._part(self._tasks or self._per_node or 1, self._job_gpus or 1)
        even = self._per_node and self._tasks in (0, self._per_node * self.most)
        return self._part(self._per_node if even else 1)

    def offer(self, room: Room) -> Part | str:
        """The most that a node can take of one copy, or else what it lacks."""
        if room not in self._offers:
            self._offers[room] = self._lacking(self.smallest(), room) or self._largest(room)
        return self._offers[room]

    def _largest(self, room: Room) -> Part:
        tasks, gpus = self.smallest()
        most = min(self._tasks, self._per_node or UNLIMITED)
        while tasks < most and not self._lacking(self._part(tasks + 1), room):
            tasks += 1
        while gpus < self._job_gpus and not self._lacking(Part(tasks, gpus + 1), room):
            gpus += 1
        return self._part(tasks, gpus)

    def lacking_in_all(self, rooms: list[Room]) -> str:
        """What too few nodes have together, although each could take a part."""
        largest = sorted((room.gpus for room in rooms), reverse=True)[: self.most]
        wanted = self._job_gpus or self._tasks * self._task_gpus
        if len(rooms) < self.least or sum(largest) < wanted:
            return "gpus"
        cpus = sorted((room.cpus for room in rooms), reverse=True)[: self.most]
        enough = sum(each // self._cpus_per_task for each in cpus) >= self._tasks
        return "memory" if enough and sum(cpus) >= wanted * self._cpus_per_gpu else "cpu"

    def may_be_misplaced(self, rooms: Iterable[Room]) -> bool:
        """With --gpus and CPUs for each GPU, Slurm may choose nodes with too few GPUs, and then look no further."""
        fewest = sorted(room.gpus for room in rooms if room.gpus > 0)[: self.most]
        return bool(self._cpus_per_gpu) and sum(fewest) < self._job_gpus

    async def place(self, rooms: dict[str, Room], required: tuple[str, ...], pace: Pace, most: int) -> Placed:
        """Up to `most` copies, the roomiest nodes first. Slurm may pack later copies otherwise."""
        placed, rooms = Placed(), dict(rooms)
        while placed.copies < most:
            offers = {name: part for name, room in rooms.items() if isinstance(part := self.offer(room), Part)}
            if not offers.keys() >= set(required):
                break
            first = set(required)
            order = sorted(
                offers, key=lambda name: (name in first, offers[name].gpus, offers[name].tasks), reverse=True
            )
            before, group, tasks, gpus = placed.copies, [], 0, 0
            for name in order:
                group.append(name)
                tasks, gpus = tasks + offers[name].tasks, gpus + offers[name].gpus
                if len(group) >= self.least and tasks >= self._tasks and gpus >= self._job_gpus:
                    self._take(group, offers, rooms, placed)
                    if required or placed.copies >= most:
                        break
                    group, tasks, gpus = [], 0, 0
                elif len(group) >= self.most:
                    break
                await pace.pause()
            if placed.copies == before:
                break
        return placed

    def _take(self, group: list[str], offers: dict[str, Part], rooms: dict[str, Room], placed: Placed) -> None:
        least = self.smallest()
        tasks, gpus = max(0, self._tasks - least.tasks * len(group)), max(0, self._job_gpus - least.gpus * len(group))
        for name in group:
            more = Part(min(tasks, offers[name].tasks - least.tasks), min(gpus, offers[name].gpus - least.gpus))
            tasks, gpus, room = tasks - more.tasks, gpus - more.gpus, rooms[name]
            part = self._part(least.tasks + more.tasks, least.gpus + more.gpus)
            cpus, memory = self.cost(part, room)
            taken = room.gpus if room.whole else part.gpus
            rooms[name] = Room(room.gpus - taken, room.cpus - cpus, room.memory - memory, *room[3:])
            placed.by_node[name] += 1
            for tres, amount in (
                () if placed.copies else (("gres/gpu", taken), ("cpu", cpus), ("mem", memory), ("node", 1))
            ):
                placed.first[tres] = placed.first.get(tres, 0) + amount
                placed.most_on_a_node[tres] = max(placed.most_on_a_node.get(tres, 0), amount)
        placed.copies += 1
