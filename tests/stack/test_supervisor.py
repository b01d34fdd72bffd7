"""The supervisor's rules, on shell scripts that misbehave as no service should."""

import re
import signal
import sys

from tests.harness import Process, environment, wait_until
from tests.harness.process import living

PROGRAM = """
import os, sys
from gputally_stack.child import Child
from gputally_stack.supervisor import Supervisor

def child(name, script):
    ready = lambda: None if os.path.exists(name) else "starting"
    return Child(name, ["bash", "-c", script], os.environ, ready, essential=name != "ingest")

stages = [[child(*argument.split("=", 1))] for argument in sys.argv[1:]]
Supervisor(stages).run(lambda: print("ready", flush=True))
"""


def supervise(directory, **scripts):
    """One stage for each script. It is ready once it has made a file of its name."""
    arguments = [f"{name}={script}" for name, script in scripts.items()]
    return Process([sys.executable, "-u", "-c", PROGRAM, *arguments], env=environment(), cwd=directory)


def test_the_pause_before_a_restart_grows_and_a_failing_ingest_stops_nothing(tmp_path):
    with supervise(tmp_path, ingest="exit 2") as run:
        run.wait_until(lambda: run.output.count("starting it again") >= 3)
        pauses = [float(pause) for pause in re.findall(r"again in ([0-9.]+) s", run.output)]
        assert pauses[0] < pauses[1] < pauses[2]
        assert "ready" in run.output


def test_stages_start_in_order_and_stop_in_reverse(tmp_path):
    script = "trap 'echo stop {0} >>order; exit' TERM; echo start {0} >>order; touch {0}; sleep 600 & wait"
    with supervise(tmp_path, first=script.format("first"), second=script.format("second")) as run:
        run.wait_for_output("ready")
        assert run.stop() == 0
    assert (tmp_path / "order").read_text().splitlines() == ["start first", "start second", "stop second", "stop first"]


def test_a_child_that_will_not_stop_is_killed_with_its_own_children(tmp_path):
    with supervise(tmp_path, stubborn="trap '' TERM; sleep 600 & touch stubborn; wait") as run:
        run.wait_for_output("ready")
        family = run.family()
        assert len(family) == 2
        run.signal(signal.SIGTERM)
        run.signal(signal.SIGINT)
        assert run.wait() == 0
        wait_until(lambda: not living(family), "both to end", timeout=20)
