from datetime import timedelta

import pytest

from gputally.facts import Taint
from tests.core.builders import NOW, codes, machine, node


def blocking(*keys):
    return [Taint(key=key, sort="blocking") for key in keys]


@pytest.mark.parametrize(
    ("facts", "down"),
    [
        (node(blocked="not_ready"), True),
        (node(blocked="cordoned", taints=blocking("node.kubernetes.io/unreachable")), True),
        (machine(silent_since=NOW - timedelta(hours=1)), True),
        (machine(silent_since=NOW, blocked="absent"), True),
        (machine(silent_since=NOW), False),
        (node(blocked="cordoned"), False),
        (node(blocked="not_ready", taints=blocking("ToBeDeletedByClusterAutoscaler")), False),
        (node(blocked="not_ready", taints=blocking("karpenter.sh/disrupted")), False),
        (node(blocked="not_ready", gpus=0), False),
    ],
)
def test_a_node_is_down_unless_an_autoscaler_is_adding_or_removing_it(facts, down):
    assert ("node_down" in codes(facts)) == down
