"""A job's file is refused wherever something else is wanted."""

import json

import pytest
import yaml

from gputally.errors import InputError
from gputally_ingest.dumps import objects_of, sniff
from tests.harness import ROOT, gputally, node

CONTAINERS = {"containers": [{"name": "main", "image": "a", "resources": {"limits": {"nvidia.com/gpu": 16}}}]}
POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": CONTAINERS}
JOB = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "a"}, "spec": {"template": {"spec": CONTAINERS}}}
PYTORCH = {**JOB, "kind": "PyTorchJob", "spec": {"pytorchReplicaSpecs": {"Worker": JOB["spec"]}}}
CONFIG_MAP = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}}
JOBS = {
    "pod": yaml.dump(POD),
    "dry run": json.dumps({**POD, "metadata": {"name": "a", "creationTimestamp": None}, "status": {}}),
    "several documents": yaml.dump_all([CONFIG_MAP, JOB]),
    "saved job": yaml.dump({**JOB, "status": {"active": 1}}),
    "operator's job": yaml.dump(PYTORCH),
    "submit file": "# train\r\nExecutable = a.sh\r\nrequest_gpus = 1\r\nqueue\r\n",
    "batch script": "#!/bin/bash\n#SBATCH --gres=gpu:1\npython a.py\n",
}


def read(path):
    return list(objects_of([str(path)], sniff(path)))


@pytest.mark.parametrize("name", JOBS)
def test_a_job_is_no_dump(name, tmp_path):
    (path := tmp_path / "file").write_text(JOBS[name])
    with pytest.raises(InputError, match=r"is a job .*not a dump"):
        read(path)


@pytest.mark.parametrize("objects", [[node("a"), POD], [{**POD, "status": {"phase": "Pending"}}, JOB]])
def test_a_dump_may_hold_jobs(objects, tmp_path):
    (path := tmp_path / "file").write_text(yaml.dump_all(objects))
    assert len(read(path)) == 2


@pytest.mark.parametrize("flag", ["--from", "--kubeconfig", "--config"])
def test_fit_gives_no_answer_about_another_job(flag, tmp_path):
    (path := tmp_path / "job.yaml").write_text(JOBS["pod"])
    done = gputally("fit", "--from", f"good={ROOT}/tests/cases/kubernetes/bound-running.json", flag, path)
    assert (done.returncode, done.stdout) == (2, "")
