"""Lines that land among the data when standard error is saved too, or a terminal is copied."""

import re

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
