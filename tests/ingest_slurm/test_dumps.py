"""Dumps as people save them, and those of the oldest release that is read."""

import gzip
import json
import random
import re

import pytest

from gputally.errors import InputError
from gputally_ingest_slurm.output import notation
from tests.ingest_slurm.builders import CASES, Site, documents_of
from tests.ingest_slurm.lab import ask

TEXT = (CASES / "preemptible-on-owners-node.txt").read_text()
JSON = (CASES / "preemptible-on-owners-node.json").read_text()
RIGHT = {"free": 11, "reserved": 1, "allocated": 1, "backfill": 2}


def counts(folder, *contents):
    sources = []
    for number, content in enumerate(contents):
        (folder / str(number)).write_bytes(content if isinstance(content, bytes) else content.encode())
        sources += ["--from", folder / str(number)]
    groups = ask("status", *sources)["groups"]
    return {state: total for state in (*RIGHT, "unknown") if (total := sum(group[state] for group in groups))}


@pytest.mark.parametrize(
    "contents",
    [
        [TEXT.replace("\n", "\r\n")],
        [TEXT.encode("utf-16")],
        [f"GPU nodes on Monday\n\n$ scontrol -a -d show nodes\n{TEXT}"],
        [re.sub(r"\n +", " ", TEXT)],
        [TEXT.replace("JobName=train", "JobName=a JobState=COMPLETED b")],
        [TEXT.replace("   State=MIXED", "   Comment=State=DOWN Owner=bob\n   State=MIXED")],
        [gzip.compress(JSON.encode())],
        [JSON + JSON],
        [json.dumps(each, indent=2) for each in reversed(documents_of("preemptible-on-owners-node.json"))],
        [JSON, TEXT[TEXT.index("PartitionName") :]],
    ],
    ids=["crlf", "utf-16", "title", "one-liner", "job name", "comment", "gzip", "twice", "four files", "json and text"],
)
def test_any_way_of_saving_gives_the_same_counts(tmp_path, contents):
    assert counts(tmp_path, *contents) == RIGHT


def test_text_without_details_has_no_free_gpu(tmp_path):
    assert counts(tmp_path, re.sub(r".*(GresUsed|GRES)=.*\n", "", TEXT)) == {"unknown": 15}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("PARTITION AVAIL  TIMELIMIT  NODES  STATE NODELIST\ngpu* up 2-00:00:00 2 idle gpu[01-02]\n", "table of sinfo"),
        (JSON[:3000], "cut short"),
        (JSON + JSON.replace('"lab"', '"other"'), "need a name each"),
    ],
)
def test_what_cannot_be_used_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        counts(tmp_path, content)


def test_the_json_of_23_02_needs_the_text_of_the_partitions(tmp_path):
    """v0.0.39 has plain times, one word for a job's state, and no state for a partition."""
    nodes, jobs, partitions, _ = documents_of("preemptible-on-owners-node.json")
    for job in jobs["jobs"]:
        job |= {"job_state": job["job_state"][0], "start_time": job["start_time"]["number"], "shared": None}
        job["tres_per_node"] = job["tres_per_node"].replace("/", ":")
    for partition in partitions["partitions"]:
        del partition["partition"], partition["maximums"]["oversubscribe"]
    meta = {"plugin": {"data_parser": "v0.0.39"}, "Slurm": {"release": "23.02.7"}}
    lists = {"nodes": nodes, "jobs": jobs, "partitions": partitions}
    old = "".join(json.dumps({"meta": meta, kind: each[kind]}) for kind, each in lists.items())
    assert counts(tmp_path, old) == {"allocated": 1, "backfill": 2, "unknown": 12}
    assert counts(tmp_path, old, TEXT[TEXT.index("PartitionName") :]) == RIGHT


def test_a_list_longer_than_any_one_object_may_be_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("gputally_ingest.dumps.json_stream.MOST_OBJECT_BYTES", 2**21)
    nodes, jobs, *rest = documents_of("preemptible-on-owners-node.json")
    jobs["jobs"] += [jobs["jobs"][0] | {"job_id": 9 + n, "job_state": ["COMPLETED"]} for n in range(2000)]
    assert counts(tmp_path, "".join(map(json.dumps, (jobs, nodes, *rest)))) == RIGHT


@pytest.mark.parametrize("seed", range(4))
def test_a_wrong_value_anywhere_never_breaks_the_reader(seed):
    rng, odd = random.Random(seed), [None, "", "x[", "gpu::", -1, 10**30, 1e300, [], [None], {}, {"set": 3}, True]
    for _ in range(100):
        names = ("pending-and-planned.json", "reservation-active-and-future.json", "shards.json")
        lists = {kind: each[kind] for each in documents_of(rng.choice(names)) for kind in list(each)[:1]}
        for _ in range(6):
            found = rng.choice(rng.choice([items for items in lists.values() if items]))
            while isinstance(found[name := rng.choice(list(found))], dict) and found[name] and rng.random() < 0.7:
                found = found[name]
            found[name] = rng.choice(odd)
        site = Site(*lists.pop("nodes"), **lists)
        assert "invariant_broken" not in site.codes
        assert site.fit("-p gpu --gres=gpu:1").verdict in ("yes", "no", "unknown")


def test_notations():
    assert notation.hosts("a[08-10,12],b,r[1-2]n[1-2]") == "a08 a09 a10 a12 b r1n1 r1n2 r2n1 r2n2".split()  # noqa: SIM905
    times = {"30": 30, "1:30": 2, "4:00:00": 240, "1-2": 1560, "1-2:30": 1590, "2-00:00:01": 2881}
    assert {text: notation.minutes(text) for text in times} == times
    assert list(map(notation.megabytes, ["500", "2g", "62.50G", "1T", "16GB"])) == [500, 2048, 64000, 2**20, 16384]
    with pytest.raises(ValueError, match="more than"):
        notation.hosts("n[1-9999][1-9999]")
