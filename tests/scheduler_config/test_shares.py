"""Job descriptions for shared cards, and for nodes with several models."""

import pytest

from gputally.errors import InputError
from tests.harness import node
from tests.scheduler_config.sites import A100_40, documents, place, said, site

STRATEGY = "nvidia.com/gpu.sharing-strategy"


def shared(strategy):
    return node(strategy, 8, product="Tesla-T4-SHARED", labels={STRATEGY: strategy, "nvidia.com/gpu.replicas": "4"})


def test_several_shares_are_refused_where_a_container_gets_one():
    assert place(site([shared("mps")]), kind="fractional").fits_now
    with pytest.raises(InputError, match="no node gives one job more than 1"):
        place(site([shared("mps")]), kind="fractional", gpus=2)


def test_a_pod_keeps_off_nodes_that_would_refuse_its_shares():
    answer = place(site([shared("mps"), shared("time-slicing")]), kind="fractional", gpus=2)
    assert (answer.fits_now, documents(answer)[0]["spec"]["nodeSelector"]) == (True, {STRATEGY: "time-slicing"})


def test_a_pod_keeps_off_nodes_where_it_could_get_another_model():
    mixed = node("mixed", 4, product=A100_40, labels={"nvidia.com/gpu.count": "3"})
    answer = place(site([mixed, node("plain", product=A100_40)]), model="A100")
    assert documents(answer)[0]["spec"]["nodeSelector"] == {"kubernetes.io/hostname": "plain"}
    alone = place(site([mixed]), model="A100")
    assert (alone.fits_now, "may get another model" in said(alone)) == (False, True)
