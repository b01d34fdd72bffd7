"""The real Snakemake and its Kubernetes plugin, on generated resources."""

import os
import textwrap

from tests.harness import Process, environment
from tests.scheduler_config.sites import live, mixed_nodes, place, planned
from tests.scheduler_config.snakemake_env import snakemake_bin

RULE = 'rule {name}:\n    output: "{name}.txt"\n{block}    shell: "touch {{output}}"\n'


def test_the_plugin_turns_a_profile_and_a_rules_block_into_jobs_that_are_bound(cluster, tmp_path):
    cluster.create(*mixed_nodes())
    reader = live(cluster)
    resources = {"gpu": 2, "threads": 4, "mem_mb": 8000, "disk_mb": 500, "scale": 1}
    plan = planned(reader, format="snakemake", model="H100", resources=resources, name="train", image="example.org/s:1")
    block = place(reader, format="snakemake", resources={"gpu": 8, "gpu_manufacturer": "AMD"}).rule
    (tmp_path / "profile").mkdir()
    (tmp_path / "profile" / plan.placement.filename).write_text(plan.placement.text)
    rules = {"train": "", "infer": textwrap.indent(block, "    ")}
    (tmp_path / "Snakefile").write_text("".join(RULE.format(name=name, block=text) for name, text in rules.items()))

    programs = snakemake_bin()
    storage = ["--default-storage-provider", "fs", "--default-storage-prefix", tmp_path / "storage"]
    command = [programs / "snakemake", *rules, "--profile", "profile", "--scheduler", "greedy", *storage]
    env = environment({"KUBECONFIG": cluster.kubeconfig, "PATH": f"{programs}:{os.environ['PATH']}"})
    with Process(command, env=env, cwd=tmp_path) as snakemake:
        snakemake.wait_until(
            lambda: len(cluster.bound()) == 2, "both jobs' pods to be bound", interval=0.3, timeout=200
        )
        snakemake.kill()

    specs = {each["spec"]["nodeName"]: each["spec"] for each in cluster.pods()}
    assert specs.keys() == {"h100", "mi300x"}
    assert specs["mi300x"]["containers"][0]["resources"]["limits"]["amd.com/gpu"] == "8"
    # What `--check` tries is what the plugin really sends.
    [foreseen] = plan.description.admitted
    stored = cluster.request("POST", cluster.path(foreseen) + "?dryRun=All", json=foreseen)["spec"]
    for field in ("nodeSelector", "tolerations"):
        assert specs["h100"][field] == stored[field]
    for field in ("resources", "image"):
        assert specs["h100"]["containers"][0][field] == stored["containers"][0][field]
