"""The process that holds the HTCondor bindings, which keep the GIL for a whole query and cannot be interrupted.

It reads one JSON query a line. It answers `ok SIZE` or `error SIZE` on a line, then that many bytes: ads in JSON
with a zero byte between them, or the error's text.
"""

import ctypes
import json
import os
import signal
import sys
from typing import Any

_PR_SET_PDEATHSIG = 1


def main(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    # The bindings print to standard output at times.
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    for line in sys.stdin.buffer:
        try:
            status, body = "ok", "\0".join(map(_as_json, _ask(json.loads(line))))
        except ImportError:
            status, body = "error", "the htcondor package is not installed; it exists only for Linux with glibc"
        except Exception as error:
            status, body = "error", str(error) or type(error).__name__
        data = body.encode(errors="replace")
        answers.write(f"{status} {len(data)}\n".encode())
        answers.write(data)
        answers.flush()
        del body, data


def _ask(query: dict[str, Any]) -> list[Any]:
    import classad2
    import htcondor2

    ads: list[Any]
    if not query:
        return []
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
