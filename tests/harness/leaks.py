"""Finds the tasks and child processes that a test left running."""

import asyncio
from contextlib import suppress
from pathlib import Path

import psutil

from tests.harness.process import living


def children() -> set[int]:
    """Straight from /proc: psutil would read every process on the machine, for every test."""
    found = set()
    for file in Path("/proc/self/task").glob("*/children"):
        with suppress(OSError):
            found.update(map(int, file.read_text().split()))
    return found


def end_new_children(before: set[int]) -> list[str]:
    """Kills them, and gives their command lines."""
    leaked = []
    for pid in children() - before:
        with suppress(psutil.NoSuchProcess):
            child = psutil.Process(pid)
            command = " ".join(child.cmdline())
            # multiprocessing keeps its trackers for the life of the interpreter.
            if living([child]) and "multiprocessing.resource_tracker" not in command:
                leaked.append(command)
                for process in [*child.children(recursive=True), child]:
                    process.kill()
    return leaked


async def end_other_tasks() -> list[str]:
    """Cancels those that do not end by themselves within a moment, and describes them."""
    others = asyncio.all_tasks() - {asyncio.current_task()}
    leaked = (await asyncio.wait(others, timeout=2))[1] if others else set()
    described = [repr(task) for task in leaked]
    for task in leaked:
        task.cancel()
    return described
