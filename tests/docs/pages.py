"""The README, CONTRIBUTING and the pages under docs/, with the code and command lines that they show."""

import re
import shlex
from itertools import groupby, takewhile
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
_FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.DOTALL | re.MULTILINE)
_BETWEEN_COMMANDS = {"|", "&&", "||", ";"}


def blocks(page: Path, *languages: str) -> list[str]:
    return [code for language, code in _FENCE.findall(page.read_text("utf-8")) if language in languages]


def prose(page: Path) -> str:
    return _FENCE.sub("", page.read_text("utf-8"))


def shown(page: Path, program: str) -> list[list[str]]:
    """The arguments of each call of a program in the page's shell blocks."""
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines += re.findall(r"^\$ (.*)", "".join(blocks(page, "console")), re.MULTILINE)
    return [call for line in lines for call in _calls(line, program)]


def mentioned(page: Path, program: str) -> list[list[str]]:
    """The same for code within sentences, which may leave out what is required."""
    spans = re.findall(r"`([^`]+)`", prose(page))
    return [call for span in spans if span.startswith(f"{program} ") for call in _calls(span, program)]


def _calls(line: str, program: str):
    words = shlex.split(re.sub(r"\$\([^)]*\)", "X", line), comments=True)
    for _, group in groupby(words, _BETWEEN_COMMANDS.__contains__):
        command = list(takewhile(lambda word: word != ">", group))
        for place, word in enumerate(command):
            before = command[:place]
            runs = before[-1:] == ["--"] or before[:3] == ["docker", "compose", "exec"]
            if word in (program, f".venv/bin/{program}") and (runs or all("=" in each for each in before)):
                yield command[place + 1 :]
                break
