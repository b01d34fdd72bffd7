"""The labels of the site's metrics."""

from types import SimpleNamespace

import pytest

from gputally.demand import WaitingJob
from gputally.fit import JobShape
from gputally_query import metrics
from tests.core.builders import NOW, UNTIL, ledger_of, node, site_of


@pytest.mark.parametrize(("asked", "label"), [(None, "any"), ("T4", "other"), ("h100", "H100"), ("T4,H100", "H100")])
def test_a_waiting_job_counts_under_the_first_of_its_models_that_the_site_has(monkeypatch, asked, label):
    site, ledger = site_of(node()), ledger_of(node())
    ledger.put_waiting(WaitingJob(id="job", shape=JobShape(model=asked)))
    site.put_demand(ledger.demand(NOW, UNTIL))
    monkeypatch.setattr(metrics, "utc_now", lambda: NOW)
    collector = metrics.SiteCollector(SimpleNamespace(cache=SimpleNamespace(site=site)), None)
    waiting = next(metric for metric in collector.collect() if metric.name == "gputally_waiting_jobs")
    assert [sample.labels["model"] for sample in waiting.samples if sample.value] == [label]
