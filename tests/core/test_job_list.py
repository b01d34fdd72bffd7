import pytest

from gputally.demand import WaitingJob
from gputally.fit import JobShape
from gputally.jobs import JobFilter
from gputally_core.views.jobs import JobList
from tests.core.builders import CATALOGUE, node, pod, resource, tallied


@pytest.mark.parametrize(
    ("model", "running", "waiting"),
    [
        ("A100", {"40", "80"}, {"A100", "A100-40GB", "A100-80GB"}),
        ("A100-80GB", {"80"}, {"A100", "A100-80GB"}),
        ("T4,A100-40GB", {"40"}, {"A100", "A100-40GB", "T4"}),
        ("H100", set(), set()),
    ],
)
def test_a_model_with_its_memory_lists_only_the_jobs_of_that_size(model, running, waiting):
    sizes = {size: resource(model="A100", memory_gb=size) for size in (40, 80)}
    nodes = [tallied(node(devices=[device], holders=[pod(1, str(size))])) for size, device in sizes.items()]
    jobs = [WaitingJob(id=name, shape=JobShape(model=name)) for name in ("A100", "A100-40GB", "A100-80GB", "T4")]
    shown = JobList("s", JobFilter(model=model), CATALOGUE)
    assert set(shown.running(nodes)) == running
    assert {job.id for job in jobs if shown.shows_waiting(job)} == waiting
