"""Runs the benchmarks, and prints the tables of docs/performance.md.

A benchmark is a file here that imports `report` from benchmarks.results. It runs as a module and takes `--quick`, or it
has `measure(site)` and shares the large site's stack with the others that do.
"""

import argparse
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

FOLDER = Path(__file__).parent
PAGE = FOLDER.parent / "docs/performance.md"
SECTIONS = {
    "Asking": ("one_shot", "fit_route", "job_questions", "startup"),
    "Following changes": ("latency", "cost_per_change", "steady_load", "catching_up", "cold_start"),
    "Polling": ("htcondor_poll", "slurm_poll", "telemetry_poll"),
    "History": ("busy_history", "usage_rollups", "sampled_month", "wait_estimates"),
    "The dashboard": ("dashboard",),
}
"""A benchmark that is not named here comes last, under "Other work"."""
ON_THE_LARGE_SITE = ("busy_history", "fit_route", "job_questions", "cost_per_change", "latency", "steady_load")
"""In this order, since the hundreds of streams of `latency` leave the query service larger."""
ALONE = ("cold_start", "catching_up", "dashboard")
"""These need both cores. The rest compare CPU time, and mostly set things up, so they run two at a time."""
LONGEST = ("one_shot", "telemetry_poll", "htcondor_poll", "usage_rollups", "sampled_month")
_NEEDS_A_TRACE = "packing"
_HEAD = "| Benchmark | Work | Baseline | gputally | Target | Result |\n|---|---|---|---|---|---|"
_ROW = re.compile(r"^\| `(\w+)` \|.*$", re.MULTILINE)
_TABLES = re.compile(r"(?<=<!-- make bench -->\n).*(?=<!-- end of make bench -->)", re.DOTALL)
Rows = dict[str, list[str]]


def every_benchmark() -> list[str]:
    files = [file for file in sorted(FOLDER.glob("[a-z]*.py")) if "benchmarks.results import" in file.read_text()]
    return [file.stem for file in files if file.stem != _NEEDS_A_TRACE]


def rows_in(text: str) -> Rows:
    rows: Rows = {}
    for row in _ROW.finditer(text):
        rows.setdefault(row[1], []).append(row[0])
    return rows


def tables(rows: Rows) -> str:
    others = sorted(rows.keys() - {name for names in SECTIONS.values() for name in names})
    return "\n".join(
        "\n".join([f"## {title}", "", _HEAD, *lines, ""])
        for title, names in {**SECTIONS, "Other work": others}.items()
        if (lines := [line for name in names for line in rows.get(name, ())])
    )


def run(module: str, *arguments: str) -> tuple[str, bool]:
    """What it printed, and whether it ran to its end. Each line is also shown as it comes."""
    began, printed = time.monotonic(), ""
    command = [sys.executable, "-m", f"benchmarks.{module}", *arguments]
    with subprocess.Popen(command, cwd=FOLDER.parent, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout:
            print(line, end="", file=sys.stderr)
            printed += line
    print(
        f"{module} {'FAILED after' if process.returncode else 'took'} {time.monotonic() - began:.0f} s", file=sys.stderr
    )
    return printed, process.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks", description="Runs benchmarks, and prints their tables."
    )
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(every_benchmark())}; all unless given")
    size = parser.add_mutually_exclusive_group()
    size.add_argument("--quick", action="store_true", help="small sizes, which show only that the benchmarks work")
    size.add_argument("--write", action="store_true", help="also put the rows in docs/performance.md")
    options = parser.parse_args()
    if unknown := set(options.names) - set(every_benchmark()):
        parser.error(f"there is no benchmark named {min(unknown)}")
    names, flags = options.names or every_benchmark(), ["--quick"] * options.quick
    shared = [name for name in ON_THE_LARGE_SITE if name in names]
    alone = [name for name in ALONE if name in names and not options.quick]
    paired = [name for name in dict.fromkeys((*LONGEST, *names)) if name in names and name not in (*shared, *alone)]
    runs = [run("large_site", *shared, *flags)] if shared else []
    runs += [run(name, *flags) for name in alone]
    with ThreadPoolExecutor(2) as lanes:
        runs += lanes.map(lambda name: run(name, *flags), paired)
    rows = rows_in("".join(printed for printed, _ in runs))
    print(tables(rows))
    if options.write:
        page = PAGE.read_text()
        PAGE.write_text(_TABLES.sub(lambda old: f"\n{tables(rows_in(old[0]) | rows)}\n", page))
    sys.exit(not all(ended for _, ended in runs))


if __name__ == "__main__":
    main()
