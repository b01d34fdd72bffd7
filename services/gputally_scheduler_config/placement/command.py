"""A typed command as the program and arguments to run. Neither a pod nor an HTCondor job starts a shell."""

import re
import shlex

from gputally.errors import InputError

SHELL = ["/bin/sh", "-c"]
_OPERATOR = re.compile(r"&&|\|\|?|<|[12&]?>>?|[12]?>&[12]")
_ASSIGNMENT = re.compile(r"\s*[A-Za-z_]\w*=")
_SHELL_SYNTAX = re.compile(r"[&|;<>$`*?~(#\n]")


def runnable(command: list[str]) -> list[str]:
    """One item is a whole line, as typed into a form. Several are words, which stay as they are but for operators."""
    if len(command) == 1:
        return _from_line(command[0])
    if any(map(_OPERATOR.fullmatch, command)) and command[1] != "-c":
        return [*SHELL, " ".join(word if _OPERATOR.fullmatch(word) else shlex.quote(word) for word in command)]
    return ["/usr/bin/env", *command] if command and _ASSIGNMENT.match(command[0]) else command


def _from_line(line: str) -> list[str]:
    try:
        words = shlex.split(line, comments=True)
    except ValueError:
        raise InputError("`command` has an unclosed quote, or ends with a backslash") from None
    needs_shell = _SHELL_SYNTAX.search(line) or _ASSIGNMENT.match(line)
    return [*SHELL, line.strip().replace("\r\n", "\n")] if words and needs_shell else words
