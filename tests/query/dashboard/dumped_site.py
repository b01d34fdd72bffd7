"""A small cluster, as a dump that a running stack follows and a test can rewrite."""

import json
import os
import time
from pathlib import Path

from tests.harness import node, pod

SOURCE = "eks:prod/<i>a"
MARKUP_NODE = "<img src=x onerror=alert(1)>"
MARKUP_USER = '<b id="injected">mallory</b>'
MARKUP_POD = "<script>alert(2)</script>"

H100 = "H100 80 GB"
"""16 units on gpu-1 and gpu-2, of which 5 and 8 are free."""


def usual_objects():
    shared = {"nvidia.com/gpu.count": "1", "nvidia.com/gpu.replicas": "4"}
    return [
        node("gpu-1"),
        pod("train", 3, node="gpu-1", labels={"user": "ada"}),
        node("gpu-2"),
        node("sick", 8, allocatable=5, product="NVIDIA-A100-SXM4-40GB"),
        pod("too-big", 8, node="sick"),
        node("sliced", 4, product="Tesla-T4-SHARED", labels=shared),
        node(MARKUP_NODE, 2, product="NVIDIA-L40S", cordoned=True),
        pod(MARKUP_POD, 1, node=MARKUP_NODE, labels={"user": MARKUP_USER}),
    ]


class Dump:
    def __init__(self, directory: Path):
        self.path = directory / "cluster.json"
        self.flags = ["--from", f"{SOURCE}={self.path}"]
        self.env = {"GPUTALLY_DUMPS_CHECK_SECONDS": "0.1"}
        self.write()

    def write(self, *more, age_seconds=0):
        """The usual objects and `more`. At over 15 minutes of age the source is stale."""
        draft = self.path.with_suffix(".draft")
        draft.write_text(json.dumps({"kind": "List", "items": [*usual_objects(), *more]}))
        os.utime(draft, (time.time() - age_seconds,) * 2)
        draft.replace(self.path)
