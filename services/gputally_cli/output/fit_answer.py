"""Prints the answers of `gputally fit` and `gputally why`."""

from gputally.fit import FitAnswer
from gputally_cli.options.flags import as_flags
from gputally_cli.output.terminal import say, say_simulated, say_table, say_wrapped, styled
from gputally_core.wording import counted

EXIT_CODES = {"yes": 0, "no": 1, "unknown": 3}
SHOWN_NODES = 10


def say_answer(answer: FitAnswer, *, whole: bool = False, submitted: bool = False) -> None:
    """`whole`: the question was about one job of several parts. `submitted`: the scheduler has the job already."""
    if answer.simulated:
        say_simulated()
    if answer.verdict == "yes" and submitted:
        say(styled("Nothing that was checked stops this job.", bold=True, fg="green"), " It may start at any moment.")
    elif answer.verdict == "yes" and whole:
        say(styled("Yes", bold=True, fg="green"), ": all of this job can start now.")
    elif answer.verdict == "yes":
        copies = "1 copy" if answer.placements == 1 else f"{answer.placements:,} copies"
        say(styled("Yes", bold=True, fg="green"), f": {copies} of this job can start now.")
    elif answer.verdict == "no":
        say(styled("No", bold=True, fg="red"), ": this job cannot start now.")
    else:
        say(styled("Cannot tell", bold=True, fg="yellow"), ": this job may fit, but not enough is known.")
    if answer.job:
        say_wrapped("Job: ", answer.job)
    starts = answer.verdict == "yes" and (whole or submitted)
    evicting = answer.placements_by_eviction > answer.placements and not starts
    nodes = [node for node in answer.nodes if node.placements or evicting]
    if evicting:
        say(f"{answer.placements_by_eviction:,} could start if backfill jobs were evicted.")
    if answer.nodes and (answer.verdict == "yes" or evicting):
        say()
        headings = ["SOURCE", "NODE", "GPUS", "COPIES", "WITH EVICTION"][: 4 + evicting]
        rows = [
            [n.source, n.node, ", ".join(n.models), str(n.placements), str(n.placements_by_eviction)][: 4 + evicting]
            for n in nodes
        ]
        say_table(headings, rows, numeric=(3, 4))
        if len(nodes) == len(answer.nodes) and (more := answer.total_nodes - len(nodes)):
            say(styled(f"and {counted(more, 'more node')}; the best fit comes first", dim=True))
    if answer.why_not and answer.verdict != "yes":
        say()
        say("Why not:")
        for reason in answer.why_not:
            say_wrapped("  - ", _sentence(reason.message))
    if answer.suggestions:
        say()
        say("What would start now:")
        for suggestion in answer.suggestions:
            say_wrapped("  - ", _sentence(suggestion.message))
    say()
    if answer.ahead:
        say(f"{counted(answer.ahead, 'other job')} already {'waits' if answer.ahead == 1 else 'wait'} for these GPUs.")
    if answer.wait:
        say_wrapped("", _sentence(answer.wait.message))
    for caveat in answer.caveats:
        say_wrapped("", _sentence(caveat), dim=True)


def _sentence(message: str) -> str:
    return as_flags(message) + ("" if message.endswith((".", "?")) else ".")
