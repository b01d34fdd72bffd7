"""Each fault, and what it may cost the history. A function returns when its fault has ended."""

import resource
import shutil
import signal
import socket
import time
from collections.abc import Callable
from functools import partial
from random import Random
from typing import Literal, NamedTuple

import duckdb

from gputally import subjects
from tests.faults.site import Site
from tests.faults.workload import SOURCES
from tests.harness import wait_until

Cost = Literal["nothing", "unknown", "timing"]
"""History stays exact; or some of it is unknown and the rest exact; or, besides, changes are dated a little late."""


class Fault(NamedTuple):
    name: str
    cost: Cost
    inflict: Callable[[Site, Random], None]


def last_a_while(random: Random) -> None:
    """The fault's own length: mostly within the limit of a heartbeat, sometimes beyond it."""
    time.sleep(random.choice([0.1, 0.5, 1, 2, 5]))


def kill(name, site, random):
    site.kill(name)
    last_a_while(random)
    site.start(name)


def freeze(name, site, random):
    process = site.nats.process if name == "nats" else site.processes[name]
    process.signal(signal.SIGSTOP)
    last_a_while(random)
    process.signal(signal.SIGCONT)


def die(moment, site, random):
    site.order("accounting", f"die-{moment}-commit")
    assert site.processes["accounting"].wait() == -signal.SIGKILL
    kill("accounting", site, random)


def stay_down(name, site, random):
    assert site.kill(name, signal.SIGTERM) == 0
    site.wait_until_unknown()
    last_a_while(random)
    site.start(name)


def start_in_any_order(site, random):
    names = ["ingest", "accounting", "query", "nats"]
    for name in random.sample(names, 4):
        site.nats.kill() if name == "nats" else site.kill(name)
    for name in random.sample(names, 4):
        site.nats.start() if name == "nats" else site.start(name)
        time.sleep(random.random())


def roll(site, random, *, older_survives=False):
    site.start("ingest-2").wait_for_output("in touch")
    last_a_while(random)
    site.kill("ingest-2" if older_survives else "ingest", signal.SIGTERM)
    if not older_survives:
        site.wait_until_right()
        site.start("ingest").wait_for_output("in touch")
        site.kill("ingest-2", signal.SIGTERM)


def restart_nats(number, site, random):
    site.nats.stop(number)
    last_a_while(random)
    site.nats.start()


def wipe_nats(site, random):
    site.nats.restart(wipe=True)


def rewind_nats(site, random):
    copy = site.directory / "store-copy"
    site.nats.stop()
    shutil.copytree(site.nats.store, copy)
    site.nats.start()
    site.wait_until_right()
    site.nats.stop()
    shutil.rmtree(site.nats.store)
    copy.rename(site.nats.store)
    site.nats.start()


def tamper(how, site, random):
    for _ in range(random.randint(1, 3)):
        site.order("ingest", how)


def raw_client(site) -> socket.socket:
    client = socket.create_connection(("127.0.0.1", site.nats.port))
    client.sendall(b'CONNECT {"verbose":false}\r\n')
    return client


def send_rubbish(site, random):
    subject = subjects.inventory(random.choice(SOURCES), "node_observed").encode()
    with raw_client(site) as client:
        for body in (b"", b"{", b"[]", b'{"type":"heartbeat"}', random.randbytes(5000), b"[" * 100_000):
            client.sendall(b"PUB %b %d\r\n%b\r\n" % (subject, len(body), body))
        wait_until(lambda: "rejected_events" in {f["code"] for f in site.availability()["findings"]}, "a finding")
        client.sendall(b"PING\r\n")
        while b"PONG" not in client.recv(65536):
            pass


def never_read(site, random):
    with raw_client(site) as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        client.sendall(b"".join(b"SUB gputally.v1.availability.> %d\r\n" % sid for sid in range(1, 200)))
        time.sleep(1)
        last_a_while(random)


def fill_disk(site, random):
    """A limit on the size of its files, for this one process."""
    process = site.processes["accounting"]
    before = resource.prlimit(process.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (4096, before[1]))
    wait_until(lambda: "database cannot be used" in site.get("/readyz", "accounting").text, "a failed commit")
    site.wait_until_unknown()
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, before)


def fill_nats_disk(site, random):
    """After a failed write, NATS 2.15 stores nothing more until it is restarted."""
    resource.prlimit(site.nats.process.pid, resource.RLIMIT_FSIZE, (1, 1))
    site.wait_until_unknown()
    restart_nats(signal.SIGKILL, site, random)


def refuses_to_start(site, words):
    process = site.start("accounting")
    assert process.wait() == 2
    assert words in process.output and "Traceback" not in process.output, process.output
    site.kill("accounting")


def lock_database(site, random):
    site.kill("accounting")
    with duckdb.connect(site.data_dir("accounting") / "gputally.duckdb"):
        refuses_to_start(site, "locked")
    site.start("accounting")


def corrupt_database(site, random):
    """It is mended with an older copy, and the stream supplies the rest."""
    file = site.data_dir("accounting") / "gputally.duckdb"
    site.kill("accounting", signal.SIGTERM)
    backup = file.read_bytes()
    site.start("accounting")
    site.wait_until_right()
    site.kill("accounting", signal.SIGTERM)
    file.write_bytes(corrupt := random.randbytes(20_000) + file.read_bytes()[20_000:])
    refuses_to_start(site, "corrupt")
    assert file.read_bytes() == corrupt
    file.write_bytes(backup)
    site.start("accounting")


def step_clock(name, sign, site, random):
    site.skew(name, sign * random.choice([60, 3600, 400 * 86400]))
    if random.random() < 0.5:
        site.kill(name, signal.SIGTERM)
        site.start(name).wait_for_output("started")
    time.sleep(1)
    last_a_while(random)
    site.skew(name, 0)


FAULTS = [
    Fault("`kill -9` of ingest", "unknown", partial(kill, "ingest")),
    Fault("`kill -9` of accounting", "nothing", partial(kill, "accounting")),
    Fault("`kill -9` of query", "nothing", partial(kill, "query")),
    Fault("`kill -9` just before a commit", "nothing", partial(die, "before")),
    Fault("`kill -9` between commit and acknowledgement", "nothing", partial(die, "after")),
    Fault("SIGSTOP of ingest", "nothing", partial(freeze, "ingest")),
    Fault("SIGSTOP of accounting", "nothing", partial(freeze, "accounting")),
    Fault("SIGSTOP of query", "nothing", partial(freeze, "query")),
    Fault("SIGSTOP of NATS", "nothing", partial(freeze, "nats")),
    Fault("Ingest down past its limit", "unknown", partial(stay_down, "ingest")),
    Fault("Accounting down past the limit", "nothing", partial(stay_down, "accounting")),
    Fault("All killed, and started in any order", "unknown", start_in_any_order),
    Fault("Two ingests, and the older stops", "timing", roll),
    Fault("Two ingests, and the newer stops", "timing", partial(roll, older_survives=True)),
    Fault("NATS restarted", "nothing", partial(restart_nats, signal.SIGTERM)),
    Fault("`kill -9` of NATS", "unknown", partial(restart_nats, signal.SIGKILL)),
    Fault("NATS's store wiped", "unknown", wipe_nats),
    Fault("NATS's store rewound", "unknown", rewind_nats),
    Fault("Event lost", "unknown", partial(tamper, "lose")),
    Fault("Event repeated", "nothing", partial(tamper, "repeat")),
    Fault("Events out of order", "nothing", partial(tamper, "reorder")),
    Fault("Event oversized", "unknown", partial(tamper, "oversize")),
    Fault("Event malformed", "unknown", partial(tamper, "garble")),
    Fault("Events of a later version", "nothing", partial(tamper, "later")),
    Fault("Rubbish on an inventory subject", "nothing", send_rubbish),
    Fault("Subscriber that never reads", "nothing", never_read),
    Fault("Accounting's disk full", "nothing", fill_disk),
    Fault("NATS's disk full, then NATS restarted", "unknown", fill_nats_disk),
    Fault("Database locked", "nothing", lock_database),
    Fault("Database corrupt, then an older copy restored", "nothing", corrupt_database),
    Fault("Ingest's clock ahead", "timing", partial(step_clock, "ingest", 1)),
    Fault("Ingest's clock behind", "unknown", partial(step_clock, "ingest", -1)),
    Fault("Accounting's clock ahead", "nothing", partial(step_clock, "accounting", 1)),
    Fault("Accounting's clock behind", "unknown", partial(step_clock, "accounting", -1)),
]
