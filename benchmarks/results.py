"""How a benchmark prints a result: one row of a table in docs/performance.md."""

import inspect
from pathlib import Path


def report(work: str, baseline: str, ours: str, target: str, met: bool) -> None:
    """The row begins with the name of the file that calls this."""
    name = Path(inspect.stack(0)[1].filename).stem
    print(f"| `{name}` | {work} | {baseline} | {ours} | {target} | {'met' if met else '**missed**'} |", flush=True)
