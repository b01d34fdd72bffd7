"""What can be wrong with a dump, and the limits past which one is refused."""

from gputally.errors import InputError

MIB = 2**20
MOST_BYTES = 8192 * MIB
"""5,000 nodes and 150,000 pods, as kubectl indents them, are about 3 GiB."""
MOST_OBJECTS = 2_000_000
MOST_OBJECT_BYTES = 32 * MIB
"""etcd stores no object above 1.5 MiB."""
MOST_EXPANSION = 500
"""Real dumps shrink 10 to 100 times under gzip, and deflate cannot pass 1,032."""
MOST_DEPTH = 200
MOST_ALIASED_VALUES = 1_000_000
"""How many values YAML aliases may add to one object."""
MOST_ALIAS_EXPANSION = 100
"""Beyond that allowance, how many times larger aliases may make a whole file."""


class DumpFault(Exception):
    """Its text follows the file's name, and never quotes data, which may hold secrets."""

    def __init__(self, predicate: str, command: str | None = None) -> None:
        super().__init__(predicate)
        self.command = command


class JobFileFault(DumpFault):
    def __init__(self, what: str) -> None:
        super().__init__(f"is a job ({what}), not a dump")


class JobFileError(InputError):
    """A job's file was given as a dump. An answer from the other sources would seem to be about that job."""


def cut_short(where: str) -> DumpFault:
    return DumpFault(f"is cut short (truncated): {where}")


def too_deep() -> DumpFault:
    return DumpFault(f"is nested too deeply: the limit is {MOST_DEPTH} levels")


def too_long(what: str) -> DumpFault:
    return DumpFault(f"is too large: {what} passes the limit of {MOST_OBJECT_BYTES // MIB} MiB")
