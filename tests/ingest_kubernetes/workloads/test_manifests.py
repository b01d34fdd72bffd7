import asyncio
import json
import random

import pytest
import yaml

from gputally.errors import InputError
from gputally_ingest_kubernetes.workloads.manifests import read_job_file
from gputally_schedulers.judging import Pace
from tests.harness import node
from tests.ingest_kubernetes.judging.builders import Saved, job, template, thing
from tests.ingest_kubernetes.judging.random_jobs import SHARED, RandomSite

POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: train
spec:
  containers:
    - name: main
      env: [{name: TOKEN, value: hunter2}]
      resources:
        limits:
          nvidia.com/gpu: 1
"""
PODS = template()
JOB = {"parallelism": 2, "template": PODS}
OPERATORS = [
    thing("JobSet", "x", spec={"replicatedJobs": [{"name": "w", "replicas": 3, "template": {"spec": JOB}}]}),
    thing("PyTorchJob", "x", spec={"pytorchReplicaSpecs": {
        "Master": {"template": PODS}, "Worker": {"replicas": 3, "template": PODS},
    }}),
    thing("RayCluster", "x", spec={"headGroupSpec": {"template": PODS}, "workerGroupSpecs": [
        {"groupName": "a", "replicas": 2, "numOfHosts": 2, "template": PODS},
        {"groupName": "b", "replicas": 0, "minReplicas": 1, "template": PODS},
    ]}),
    thing("LeaderWorkerSet", "x", spec={"replicas": 2, "leaderWorkerTemplate": {"size": 4, "workerTemplate": PODS}}),
]  # fmt: skip


def read(text):
    return asyncio.run(read_job_file(text, "default", Pace()))


def counts(text):
    return [each.count for workload in read(text).workloads for each in workload.pod_sets]


@pytest.mark.parametrize(
    ("manifest", "pods"),
    [
        (job(5), [5]),
        (thing("Job", "x", spec=job(5)["spec"] | {"completions": 2}), [2]),
        (thing("CronJob", "x", spec={"jobTemplate": {"spec": job(3)["spec"]}}), [3]),
        (thing("Deployment", "x", spec={"template": PODS}), [1]),
        (thing("StatefulSet", "x", spec={"replicas": 4, "template": PODS}), [4]),
        *zip(OPERATORS, ([6], [1, 3], [1, 4, 1], [2, 6]), strict=True),
    ],
)
def test_each_kind_makes_its_pods(manifest, pods):
    assert counts(yaml.safe_dump(manifest)) == pods
    assert Saved(node("a", sum(pods))).lead(manifest) == "yes"
    assert Saved(node("a", sum(pods), allocatable=sum(pods) - 1)).fit(manifest).verdict == "no"


@pytest.mark.parametrize(
    "text",
    [
        POD.replace("\n", "\r\n"),
        "\ufeff" + POD,
        POD.replace("kind: Pod", "kind: pod"),
        POD.replace("  ", "\xa0\xa0"),
        f"My training job\n---\n# a comment\n\n{POD}---\n",
        f"{POD}---\napiVersion: v1\nkind: Service\nmetadata: {{name: x}}\n",
        json.dumps({"kind": "List", "items": [yaml.safe_load(POD)]}, indent="\t"),
        POD.replace("limits:\n          nvidia.com/gpu: 1", "limits: {<<: &g {nvidia.com/gpu: 1}}"),
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(text):
    assert read(text) == read(POD)


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 40))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (POD.replace("gpu: 1", "gpu: two"), r"line 9: .*resources: 'two' is not a quantity"),
        (POD.replace("resources:", "resource:"), "line 9: .*did you mean resources"),
        (POD.replace("kind:", "Kind:"), "line 2: .*did you mean kind"),
        (POD + "      nodeSelector: {a: b}\n", "line 12: .*does not belong here"),
        (POD + "  nodeSelector:\n    a: b\n    gpus: 8\n", "line 14: spec.nodeSelector.gpus: expected text.*in quotes"),
        (POD + "  tolerations:\n    - {key: a, operator: exists}\n", "line 13: .*does not know the value 'exists'"),
        (POD + "\tnodeName: a\n", "line 12: .*spaces, not tabs"),
        (POD + POD, "line 12: 'apiVersion' is given twice"),
        (POD.replace("train", "{{ name }}"), "line 4: .*template"),
        (POD.replace("hunter2", '"hunter2'), r"line \d+: not valid YAML"),
        (POD.replace("train", "a\0"), "line 4: .*control character"),
        (POD.replace("  name: train\n", "  labels: {}\n"), "line 3: metadata: it needs a `name`"),
        (POD.replace("kind: Pod", "kind: Job"), "line 1: .*group batch"),
        (yaml.safe_dump(job()).replace("Never", "Always"), r"line \d+: .*Never or OnFailure"),
        (yaml.safe_dump(job(10_001)), "more than 10,000 pods"),
        (yaml.safe_dump(job(-1)), r"line \d+: spec.parallelism"),
        (f"{POD}---\n" * 101, "100 kinds of pod"),
        (BOMB, "limit of 100,000 values"),
        ("a: &a [*a]", "refers to itself"),
        ("[" * 100_000, "limit is 50 levels"),
        ("#" * 131_073, "limit is 131,072 characters"),
        ("kind: ConfigMap\n", "makes no pods"),
    ],
    ids=lambda value: value[-25:],
)
def test_a_bad_file_gets_its_line_and_cause(text, message):
    with pytest.raises(InputError, match=message) as error:
        read(text)
    assert "hunter2" not in str(error.value)


def test_what_is_not_understood_makes_a_yes_unknown():
    site = Saved(node("a"))
    assert "TrainJob is not read" in site.fit(thing("TrainJob", "x", spec={})).why_not[0].message
    assert site.lead(job(), thing("DaemonSet", "x")) == site.lead(job(quantumPolicy="x")) == "unknown"


def _places(tree):
    for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree) if isinstance(tree, list) else ():
        yield tree, key
        yield from _places(value)


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_file_gets_an_answer_or_an_input_error(seed):
    chance, maker = random.Random(seed), RandomSite(seed)
    site = Saved(node("a"), node("b"), thing("Namespace", maker.namespace), *SHARED)
    odd = [None, "", 0, -1, 2**70, 1.5, True, [], {}, [None], [[]], {"": {}}, "1e99", "\u202e", "9" * 400, "a/b", 9999]
    outcomes = set()
    for _ in range(120):
        documents = json.loads(
            json.dumps([*maker.job("x")[0], *chance.sample(OPERATORS + SHARED, chance.randrange(2))])
        )
        holder, key = chance.choice(list(_places(documents)))
        holder[key] = chance.choice(odd)
        text = "---\n".join(json.dumps(each, indent=1) + "\n" for each in documents)
        if chance.random() < 0.25:
            at = chance.randrange(len(text))
            text = text[:at] + chance.choice(["", "&a ", "*a", "!!x ", "? ", "\\ud800", "\n", "<<"]) + text[at + 1 :]
        try:
            outcomes.add(site.ask(text=text).answer.verdict)
        except InputError as error:
            assert str(error).startswith(("line ", "the file makes no pods")), error
            outcomes.add("error")
    assert outcomes >= {"yes", "no", "error"}
