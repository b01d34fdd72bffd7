"""How a benchmark prints a result: one row of the table in docs/performance.md."""


def report(work: str, baseline: str, ours: str, target: str, met: bool) -> None:
    print(f"| {work} | {baseline} | {ours} | {target} | {'met' if met else 'MISSED'} |", flush=True)
