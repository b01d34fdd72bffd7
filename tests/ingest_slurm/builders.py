"""Small clusters, as Slurm's JSON."""

import asyncio
import json
from collections import Counter
from datetime import UTC, datetime

from gputally_core.states.tally import tally
from gputally_ingest_slurm.scheduler import SCHEDULER
from gputally_runtime.settings import Settings
from gputally_schedulers.judging import JobQuestion
from tests.harness.tools import ROOT

NOW = 1_800_000_000
CASES = ROOT / "tests/cases/slurm"


def documents_of(name):
    text, found = (CASES / name).read_text().strip(), []
    while text:
        document, end = json.JSONDecoder().raw_decode(text)
        found.append(document)
        text = text[end:].strip()
    return found


def node(name="a", gres="gpu:a100:4", used="gpu:a100:0", state="IDLE", **fields):
    usual = {"cpus": 16, "alloc_cpus": 0, "real_memory": 64000, "alloc_memory": 0, "partitions": ["gpu"]}
    return {"name": name, "gres": gres, "gres_used": used, "state": state.split("+"), **usual, **fields}


def partition(name="gpu", **fields):
    return {"name": name, "partition": {"state": ["UP"]}, "flags": ["DEFAULT"] * (name == "gpu"), **fields}


def job(job_id=1, state="RUNNING", **fields):
    return {"job_id": job_id, "job_state": [state], "partition": "gpu", "user_name": "bob", **fields}


def reservation(start=0, **fields):
    return {"name": "class", "node_list": "a", "start_time": NOW + start, "end_time": NOW + start + 3600, **fields}


class Site:
    """A list that is given as None is left out."""

    def __init__(self, *nodes, partitions=(), jobs=(), reservations=(), settings=None, hide_names=False, **more):
        partitions = partitions if partitions is None else partitions or [partition()]
        lists = {"nodes": nodes or [node()], "partitions": partitions, "jobs": jobs, "reservations": reservations}
        documents = [{kind: list(items)} for kind, items in lists.items() if items is not None]
        self.settings = Settings.model_validate({"slurm": settings or {}, "hide_names": hide_names})
        self.observation, self._judge = SCHEDULER.open_objects(
            "hpc", [*documents, {"last_update": NOW, **more}], self.settings
        )
        now = datetime.fromtimestamp(NOW, UTC)
        self.nodes = [
            tally("hpc", SCHEDULER.traits, facts, self.settings.rules, now) for facts in self.observation.nodes
        ]

    @property
    def counts(self):
        """By state, and after a slash its reason."""
        found = Counter()
        for units in (units for each in self.nodes for units in each.units):
            found[f"{units.state}/{units.reason}" if units.reason else units.state] += units.count
        return dict(found)

    @property
    def codes(self):
        return {finding.code for each in (self.observation.report, *self.nodes) for finding in each.findings}

    def ask(self, **question):
        return asyncio.run(self._judge.judge(JobQuestion(**question))).answer

    def fit(self, options, user=None):
        return self.ask(text=f"#!/bin/bash\n#SBATCH {options}\nsrun train\n", user=user)
