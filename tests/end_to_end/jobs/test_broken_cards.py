"""The simulated site's node l40s-08 has two idle GPUs, of which one is broken."""

import json

import pytest

from gputally_cli.one_off import OneOffReading
from gputally_runtime.settings import Settings
from tests.harness import pod

ON_THAT_NODE = {"nodeSelector": {"kubernetes.io/hostname": "l40s-08"}, "tolerations": [{"operator": "Exists"}]}


@pytest.mark.parametrize("limit", [0, 100])
def test_the_verdict_does_not_depend_on_how_many_nodes_are_listed(limit):
    site = OneOffReading(Settings(demo=True), "demo-cloud", judging=True)
    one, two = (site.fit_file(json.dumps(pod("new", gpus, **ON_THAT_NODE)), limit=limit) for gpus in (1, 2))
    assert (one.verdict, len(one.nodes), two.verdict) == ("yes", min(limit, 1), "no")
