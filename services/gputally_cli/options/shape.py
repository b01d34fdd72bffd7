"""The flags that describe a job, shared by `fit` and `place`."""

import functools
import re
from collections.abc import Callable
from typing import Any

import click

from gputally.base import KINDS
from gputally.fit import JobShape
from gputally_cli.options.flags import errors_as_flags, from_flags
from gputally_cli.options.sources import Command


def gigabytes(text: str) -> float:
    """A marketed size is the same number whichever unit is written after it."""
    try:
        return float(re.sub(r"(?i)gi?b?$", "", text))
    except ValueError:
        raise click.BadParameter(f"{text!r} is not a size in GB, such as 80") from None


def model_option(text: str) -> Callable[[Command], Command]:
    """`--model A --model B` is `--model A,B`."""
    return click.option(
        "--model",
        multiple=True,
        metavar="MODEL",
        callback=lambda _, __, names: ",".join(names) if names else None,
        help=text,
    )


_OPTIONS = (
    click.option("--gpus", type=int, metavar="N", help="GPUs on one node.  [default: 1]"),
    model_option("In any spelling: H100, a100-80gb. A100,H100 means either."),
    click.option("--min-gpu-memory", type=gigabytes, metavar="GB", help="Memory of each GPU, as advertised."),
    click.option("--min-capability", type=float, metavar="N", help="CUDA compute capability, such as 8.0."),
    click.option("--kind", type=click.Choice(KINDS, case_sensitive=False), help="[default: whole]"),
    click.option("--profile", metavar="PROFILE", help="A partition's profile, such as 1g.10gb."),
    click.option("--vendor", metavar="VENDOR", help="nvidia, amd, intel…"),
    click.option("--machine-type", metavar="TYPE", help="The node's cloud instance type."),
    click.option("--cpu", metavar="QUANTITY", help="Such as 8 or 500m.  [default: the smallest job's]"),
    click.option("--memory", metavar="QUANTITY", help="Such as 64Gi or 64GB.  [default: the smallest job's]"),
    click.option("--disk", metavar="QUANTITY", help="Scratch space, such as 100Gi."),
    click.option("--toleration", multiple=True, metavar="KEY[=VALUE]", help="A taint that the job tolerates."),
    click.option("--project", metavar="PROJECT", help="Use machines that prioritize this project or account."),
    click.option("--priority", type=int, metavar="N", help="The pod's priority.  [default: 0]"),
    click.option("--backfill", is_flag=True, help="Submit it as backfill."),
)


def shape_options(command: Command) -> Command:
    """Adds the flags to a click command, which gets them as `shape`; `shape.model_fields_set` says which were given."""

    @functools.wraps(command)
    def with_shape(*args: Any, **given: Any) -> Any:
        flags = {name: given.pop(name) for name in JobShape.model_fields if name in given}
        shape = from_flags(JobShape, {name: value for name, value in flags.items() if value is not False})
        with errors_as_flags():
            shape.check_units()
            return command(*args, shape=shape, **given)

    decorated: Command = with_shape
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated
