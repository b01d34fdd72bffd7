"""Real servers and the installed command, for tests and benchmarks. The fixtures are in tests/conftest.py."""

from tests.harness.cluster import Cluster, node, pod
from tests.harness.command import GPUTALLY, environment, gputally
from tests.harness.nats_server import NatsServer, flushed
from tests.harness.pool import Pool
from tests.harness.ports import free_port, is_listening
from tests.harness.process import Process
from tests.harness.stack import Stack
from tests.harness.tools import ROOT, tool
from tests.harness.waiting import eventually, wait_until

__all__ = [
    "GPUTALLY",
    "ROOT",
    "Cluster",
    "NatsServer",
    "Pool",
    "Process",
    "Stack",
    "environment",
    "eventually",
    "flushed",
    "free_port",
    "gputally",
    "is_listening",
    "node",
    "pod",
    "tool",
    "wait_until",
]
