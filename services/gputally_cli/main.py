"""The entry point. It imports a command's module only to run it, so that start-up stays quick."""

import os
import sys
from importlib import import_module

import click

from gputally.errors import GputallyError

# Each module in `commands` has a click command named `command`.
COMMANDS = {
    "status": ("status", "Show which GPUs are free now."),
    "fit": ("fit", "Say whether and where a job can start now, or why not."),
    "why": ("why", "Say why a waiting job waits."),
    "jobs": ("jobs", "List who holds GPUs, who leaves them idle and who waits."),
    "explain": ("explain", "Show the labels, pods and slots behind a node's counts."),
    "place": ("place", "Write a job description that will schedule."),
    "watch": ("watch", "Print availability changes as they happen."),
    "report": ("report", "Report usage and cost over a period."),
    "run": ("run", "Run the whole stack in the foreground."),
    "serve": ("serve", "Run one service, as compose and Helm do."),
    "doctor": ("doctor", "Check sources, NATS, the disk and the clock."),
    "nats-config": ("nats_config", "Print the NATS accounts and users that the services need."),
    "scheduler": ("scheduler", "Generate, preview and verify bin packing."),
    "import": ("import_history", "Load sampled HTCondor history."),
    "export": ("export", "Write the history as Parquet or CSV."),
    "backup": ("backup", "Copy the database consistently, even while it runs."),
    "restore": ("restore", "Put a backup in place."),
}


class LazyCommands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = import_module(f"gputally_cli.commands.{COMMANDS[cmd_name][0]}").command
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])


@click.group(cls=LazyCommands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="gputally")
def cli() -> None:
    """Which GPUs are free now, why the others are not, and how they were used.

    Try `gputally run --demo`, or `gputally status` wherever kubectl, scontrol or condor_status works.
    """


def main() -> None:
    try:
        code = cli.main(prog_name="gputally", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        code = 2
    except GputallyError as error:
        from gputally_cli.output.terminal import warn

        warn(str(error))
        code = 2
    except click.Abort:
        code = 130
    except BrokenPipeError:
        # Python would complain again when it flushes standard output at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        code = 141
    sys.exit(code if isinstance(code, int) else 0)
