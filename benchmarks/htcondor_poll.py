"""One poll of 20,000 slot ads on a real collector, against the bare projected query.

The ads are copies of a real busy machine's: two partitionable slots and four jobs, all on GPUs. CPU time counts the
ingest and its worker, from the query to the events; the collector's own is left out on both sides.
"""

import argparse
import asyncio
import re
import statistics
import time

import htcondor2
import psutil

from benchmarks.results import report
from gputally_ingest.publisher import Publisher
from gputally_ingest_htcondor.pool.collector import Collector
from gputally_ingest_htcondor.service import publish_changes
from gputally_runtime.settings import Settings, SourceSpec
from tests.harness import Pool, wait_until

TARGET = 3
BARE_ATTRIBUTES = """Name Machine SlotType State Activity DaemonStartTime LastHeardFrom BackfillSlot DetectedGPUs
    AssignedGPUs AvailableGPUs OfflineGPUs GPUs Cpus Memory Start PrioritizedProjects PreventJobsReason RemoteOwner
    AccountingGroup GlobalJobId DeviceGPUsAverageUsage""".split()  # noqa: SIM905
CHANGED_SHARE = 0.05
"""Between polls 5 s apart, 1.7% of ads are refreshed. The rest stands for jobs that start and end."""
GPU01 = 'Machine == "gpu01.example.org"'


def busy_machine(pool: Pool) -> str:
    pool.wait_until_running(pool.submit(machine="gpu01", count=3), 3)
    pool.wait_until_running(pool.submit(machine="gpu01", backfill=True))
    wait_until(lambda: pool.run("condor_status", "-const", GPU01, "-af", "Activity").count("Busy") == 4, "four jobs")
    pool.run("condor_off", "-daemon", "negotiator")
    return re.sub(r"(?m)^LastHeardFrom.*\n", "", pool.run("condor_status", "-long", "-const", GPU01)).strip() + "\n\n"


def advertise(pool: Pool, template: str, machines: range, turn: int) -> None:
    template = re.sub(r"(?m)^JobStart = \d+", f"JobStart = {int(time.time()) + turn}", template)
    template = re.sub(r"(?m)^Memory = (\d+)", lambda found: f"Memory = {int(found[1]) + turn}", template)
    for first in range(machines.start, machines.stop, 250):
        numbers = range(first, min(first + 250, machines.stop))
        ads = (template.replace("gpu01", f"node{n:05}").replace("000134", f"{n:06x}") for n in numbers)
        pool.run("condor_advertise", "-multiple", "UPDATE_STARTD_AD", "-", input="".join(ads))
    last = f'Machine == "node{machines[-1]:05}.example.org"'
    memory = re.findall(r"(?m)^Memory = (\d+)", template)
    wait_until(lambda: sorted(pool.run("condor_status", "-const", last, "-af", "Memory").split()) == sorted(memory))


def bare_query(pool: Pool) -> tuple[float, int]:
    began = time.process_time()
    count = len(htcondor2.Collector(pool.collector).query(htcondor2.AdType.Startd, "true", BARE_ATTRIBUTES))
    return time.process_time() - began, count


def cpu_seconds() -> float:
    workers = [child for child in psutil.Process().children() if "worker.py" in " ".join(child.cmdline())]
    return time.process_time() + sum(sum(worker.cpu_times()[:2]) for worker in workers)


async def measure(pool: Pool, template: str, machines: int, rounds: int) -> None:
    settings = Settings.model_validate({"htcondor": {"timeout_seconds": 300, "require_negotiator": False}})
    spec = SourceSpec(name="pool", type="htcondor", collector=pool.collector)
    bare, first, later = [], [], []
    for turn in range(1, rounds + 1):
        seconds, ads = bare_query(pool)
        bare.append(seconds)
        collector, publisher, before = Collector(spec, settings), Publisher("pool", "htcondor", settings), {}
        try:
            await collector.identify()  # Loads the bindings, as the baseline has done.
            for times in (first, later):
                began = cpu_seconds()
                poll = await collector.poll()
                publish_changes(publisher, before, poll.nodes)
                publisher.heartbeat(poll.report, 60)
                times.append(cpu_seconds() - began)
                assert sum(len(node.holders) for node in poll.nodes.values()) == 4 * (machines + 1)
                if not before:
                    advertise(pool, template, range(int(machines * CHANGED_SHARE)), turn)
                before = poll.nodes
        finally:
            await collector.close()
    baseline = statistics.median(bare)
    for what, times in ((f"{CHANGED_SHARE:.0%} changed", later), ("the first, all new", first)):
        ours = statistics.median(times)
        report(
            f"One HTCondor poll of {ads:,} slot ads, {what}",
            f"the bare query of {len(BARE_ATTRIBUTES)} attributes: {baseline:.2f} CPU s",
            f"{ours:.2f} CPU s ({ours / baseline:.1f} times)",
            f"within {TARGET} times",
            ours <= TARGET * baseline,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="2,000 ads")
    machines = 333 if parser.parse_args().quick else 3333
    with Pool() as pool:
        template = busy_machine(pool)
        advertise(pool, template, range(machines), 0)
        asyncio.run(measure(pool, template, machines, rounds=3))


if __name__ == "__main__":
    main()
