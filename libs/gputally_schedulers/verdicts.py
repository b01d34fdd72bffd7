"""The parts of an answer that every scheduler's judge words in the same way."""

from typing import Literal

from gputally.errors import InputError
from gputally.fit import FitAnswer, JobShape, Suggestion, WhyNot
from gputally_core.fit.merging import cannot_tell

Verdict = Literal["yes", "no", "unknown"]
BEFORE_THE_NODES = ("refused", "quota", "queue")
"""The reasons that stop a job whatever the nodes have."""
MOST_SUGGESTIONS = 3


def line_error(line: int, cause: str) -> InputError:
    """For a job file that cannot be read."""
    return InputError(f"line {line}: {cause}")


def stop(reason: str, message: str) -> WhyNot:
    """A reason that is about the job, and not about certain nodes."""
    return WhyNot(reason=reason, nodes=0, message=message)


def cannot_start(reason: str, message: str) -> FitAnswer:
    return cannot_tell(message).model_copy(update={"verdict": "no", "why_not": [stop(reason, message)]})


def suggestion(change: str, source: str, copies: int = 1, shape: JobShape | None = None) -> Suggestion:
    """`change` is an instruction, such as "Write request_gpus = 2"."""
    return Suggestion(message=f"{change}: that would start now", source=source, shape=shape, copies=copies)
