"""Lines that land among the data when standard error is saved too, or a terminal is copied."""

import re
from collections.abc import Iterator

_ERROR = re.compile(
    r"\n(?:\x1b\[[\d;]*m)*((?:[Ee]rror:|ERROR:|Error from|Unable to connect|The connection to) .*)(?=\n)"
)
_LONGEST_ERROR, _MOST_ERRORS = 2000, 1000

STRAY_LINE = re.compile(
    r"""^(?:
        (?:Warning|WARNING|warning|Error|ERROR|error):[ ]
      | Error[ ]from[ ]server
      | [IWE]\d{4}[ ]\d\d:\d\d:\d\d
      | No[ ]resources[ ]found
      | Unable[ ]to[ ]connect
      | The[ ]connection[ ]to[ ]the[ ]server
      | \x1b\[
      | --[ ](?:Schedd|Submitter):
      | [$][ ]
      | ```
    ).*\n?""",
    re.MULTILINE | re.VERBOSE,
)


def noting_errors(chunks: Iterator[str], errors: list[str]) -> Iterator[str]:
    """Passes the text on, and adds its error messages to `errors`."""
    unfinished = "\n"
    for chunk in chunks:
        text = unfinished + chunk
        errors += _ERROR.findall(text)[: _MOST_ERRORS - len(errors)]
        unfinished = text[text.rfind("\n") :][:_LONGEST_ERROR]
        yield chunk
    errors += _ERROR.findall(unfinished + "\n")
