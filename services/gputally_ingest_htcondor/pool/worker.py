"""The process that holds the HTCondor bindings, which keep the GIL for a whole query and cannot be interrupted.

It reads one JSON query a line. It answers in frames: `ads`, `end` or `error` and a size on a line, then that many
bytes. Ads are JSON, with a zero byte between them.
"""

import ctypes
import gc
import json
import os
import signal
import sys
from collections.abc import Iterator
from typing import Any

_PR_SET_PDEATHSIG = 1
_BATCH = 40


def main(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    # The bindings print to standard output at times.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    gc.disable()  # Ads hold no cycles, and an error ends the process.
    for line in sys.stdin.buffer:
        for status, body in _answer(line):
            data = body.encode(errors="replace")
            answers.write(b"%b %d\n%b" % (status, len(data), data))
        answers.flush()


def _answer(line: bytes) -> Iterator[tuple[bytes, str]]:
    try:
        ads = _ask(json.loads(line))
        while ads:
            yield b"ads", "\0".join(map(_as_json, ads[-_BATCH:]))
            del ads[-_BATCH:]
        yield b"end", ""
    except ImportError:
        yield b"error", "the htcondor package is not installed; it exists only for Linux with glibc"
    except Exception as error:
        yield b"error", str(error) or type(error).__name__


def _ask(query: dict[str, Any]) -> list[Any]:
    import classad2
    import htcondor2

    ads: list[Any]
    if not query:
        return [classad2.ClassAd({"collectors": str(htcondor2.param.get("COLLECTOR_HOST", ""))})]
    # The parent's deadline is the one that counts.
    htcondor2.param["QUERY_TIMEOUT"] = htcondor2.param["Q_QUERY_TIMEOUT"] = str(int(query["timeout"]) + 5)
    if "schedd" in query:
        schedd = htcondor2.Schedd(classad2.ClassAd(query["schedd"]))
        ads = schedd.query(query["constraint"], query["projection"], limit=query["limit"])
    else:
        kind = getattr(htcondor2.AdType, query["type"])
        ads = htcondor2.Collector(query["pool"]).query(kind, query["constraint"], query["projection"])
    return ads


def _as_json(ad: Any) -> str:
    try:
        return str(ad.printJson())
    except UnicodeDecodeError as error:
        # One job's name in Latin-1 must not hide the whole pool.
        return error.object.decode(errors="replace")


if __name__ == "__main__":
    main(int(sys.argv[1]))
