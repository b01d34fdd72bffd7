"""Now, Find, Nodes and Packing on a cluster and a pool, which change independently."""

import os
import re
import shutil
import time

import pytest
import yaml
from playwright.sync_api import expect

from tests.harness import ROOT, Stack, node, pod
from tests.query.dashboard.browser import SlowServer, free_count, saved, settled
from tests.query.dashboard.dumped_site import H100, MARKUP_NODE, SOURCE, Dump

pytestmark = pytest.mark.real
POOL_DUMP = ROOT / "tests/cases/htcondor/primary-1gpu.json"
FILLERS = [pod("fill-1", 5, node="gpu-1"), pod("fill-2", 8, node="gpu-2")]
STRANDED = [node("starved", 2, product="NVIDIA-A10"), pod("etl", 0, node="starved", cpu="64")]
AS_A_LATER_RELEASE = r"""
const parse = JSON.parse;
JSON.parse = (text) => parse(text
  .replaceAll('"type":"kubernetes"', '"type":"lsf"')
  .replaceAll('"kind":"whole"', '"kind":"time_shared"')
  .replaceAll('"cordoned"', '"in_repair"')
  .replaceAll('"state":"allocated"', '"state":"throttled"')
  .replaceAll('"allocated":[', '"throttled":[')
  .replace(/"allocated":(\d+)/g, '"allocated":0,"throttled":$1'));
Response.prototype.json = async function () { return JSON.parse(await this.text()); };
"""


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dumps")
    dump, pool = Dump(directory), shutil.copy(POOL_DUMP, directory)
    with Stack(*dump.flags, "--from", f"pool={pool}", env=dump.env) as stack:
        yield dump, pool, stack


@pytest.fixture
def dump(running):
    return running[0]


@pytest.fixture
def stack(running):
    dump, pool, stack = running
    dump.write()
    os.utime(pool, (time.time(),) * 2)

    def as_written():
        site = stack.get("/v1/availability")
        ours = [group for group in site["groups"] if group["source"] == SOURCE]
        counts = [sum(group[name] for group in ours) for name in ("free", "total")]
        return counts == [17, 30] and [source["status"] != "stale" for source in site["sources"]] == [True, True]

    stack.wait_until(as_written)
    return stack


def test_find_stops_offering_a_pod_when_the_cluster_fills(page, stack, dump):
    page.goto(f"{stack.url}/#/find?format=pod")
    expect(page.locator("pre")).to_contain_text("kind: Pod")
    settled(page)
    expect(page.locator(".will-wait")).to_have_count(0)
    slow = SlowServer(page, "/v1/placement")
    dump.write(*FILLERS)
    expect(page.locator(".outdated[inert] pre")).to_be_attached()
    slow.release()
    expect(page.locator(".will-wait")).to_have_text(f"This job cannot start in {SOURCE} now.")
    expect(page.locator(".verdict")).to_contain_text("Yes")


def test_find_moves_to_the_source_that_still_has_room(page, stack, dump):
    dump.write(node("single", 1))
    stack.wait_until(lambda: stack.get("/v1/fit")["nodes"][0]["node"] == "single")
    page.goto(f"{stack.url}/#/find")
    expect(page.locator("pre")).to_contain_text("kind: Pod")
    dump.write(*FILLERS)
    expect(page.locator("pre")).to_contain_text("request_gpus", ignore_case=True)


def test_a_yes_is_dimmed_while_a_slow_server_lags_behind_the_site(page, stack, dump):
    page.goto(f"{stack.url}/#/find?gpus=8&model=H100")
    expect(page.locator(".verdict")).to_contain_text("Yes")
    slow = SlowServer(page, "/v1/fit")
    dump.write(*FILLERS)
    expect(page.locator(".outdated .verdict")).to_be_attached()
    slow.release()
    expect(page.locator(".verdict")).to_contain_text("No, not right now")


@pytest.mark.parametrize(("label", "typed"), [("How many", "4e"), ("Pod priority", "1-"), ("CUDA capability", "8e")])
def test_a_mistyped_number_is_refused_under_its_label(page, stack, label, typed):
    page.goto(f"{stack.url}/#/find")
    page.get_by_text("Project, tolerations and more").click()
    page.get_by_label(label).press_sequentially(typed)
    expect(page.locator(".notice.error")).to_contain_text(f"“{label}”")
    expect(page.locator(".verdict")).to_have_count(0)


def test_a_command_with_shell_syntax_is_run_by_a_shell(page, stack):
    line = "cd /work && python train.py --name 'a b' > log.txt"
    page.goto(f"{stack.url}/#/find?format=pod&image=python")
    page.get_by_label("Command", exact=True).fill(line)
    expect(page.locator("pre")).to_contain_text("log.txt")
    [container] = yaml.safe_load(page.locator("pre").inner_text())["spec"]["containers"]
    shell, *rest = container["command"] + container.get("args", [])
    assert (shell.rpartition("/")[2], rest) == ("sh", ["-c", line])


def test_now_keeps_a_stale_sources_gpus_apart_from_the_counted_ones(page, stack, dump):
    pool = [group for group in stack.get("/v1/availability", source="pool")["groups"] if group["kind"] == "whole"]
    free, total = (sum(group[name] for group in pool) for name in ("free", "total"))
    dump.write(age_seconds=3600)
    page.goto(stack.url)
    expect(page.locator(".page-head p")).to_have_text(
        f"The state of 26 of {26 + total} GPUs is unknown. "
        f"An ordinary job could take {free} of the other {total} right now."
    )
    expect(page.locator("section", has_text="Whole GPUs").locator("header")).to_contain_text(
        f"{free} of {total} free, 26 more unknown"
    )


def test_none_free_is_not_claimed_while_some_are_unknown(page, stack, dump):
    unreadable = pod("odd", 1, node="gpu-2", cpu="lots")
    dump.write(FILLERS[0], unreadable)
    page.goto(f"{stack.url}/#/?model=H100")
    expect(page.get_by_role("row", name=H100)).to_contain_text("8 unknown")
    expect(free_count(page, H100)).to_have_text("? free")
    expect(page.locator("[data-label='Most on one node']")).to_have_text("?")


def test_a_waiting_job_counts_under_each_model_that_it_accepts(page, stack, dump):
    label = "nvidia.com/gpu.product"
    either = {"key": label, "operator": "In", "values": ["NVIDIA-H100-80GB-HBM3", "NVIDIA-L40S"]}
    required = {
        "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchExpressions": [either]}]}
    }
    dump.write(
        pod("one", nodeSelector={label: "NVIDIA-H100-80GB-HBM3"}), pod("either", affinity={"nodeAffinity": required})
    )
    page.goto(stack.url)
    page.get_by_label("Source").select_option(SOURCE)
    for model, jobs in ((H100, "2"), ("L40S 48 GB", "1"), ("A100 40 GB", "\N{EN DASH}")):
        expect(page.get_by_role("row", name=model, exact=True).locator("[data-label='Jobs waiting']")).to_have_text(
            jobs
        )
    page.get_by_label("Model").select_option("H100")
    expect(page.get_by_role("link", name="2 jobs, and why")).to_be_visible()


def test_save_gives_only_the_file_that_is_asked_for_with_its_warnings(page, stack):
    page.goto(f"{stack.url}/#/packing")
    expect(page.locator("pre")).to_contain_text("KubeSchedulerConfiguration")
    slow = SlowServer(page, "/mutator")
    page.get_by_role("button", name="Mutator").click()
    expect(page.locator("[inert] button", has_text="Save")).to_be_attached()
    expect(page.locator("figcaption")).to_contain_text("bp-scheduler-config.yaml")
    slow.release()
    settled(page)
    file = saved(page, page.get_by_role("button", name="Save"))
    text = file.path().read_text()
    assert (file.suggested_filename, next(yaml.safe_load_all(text))["kind"]) == ("bp-scheduler-mutator.yaml", "Assign")
    warnings = page.locator("section", has_text="Set it up").locator(".notes li").all_inner_texts()
    assert warnings and all(f"# {warning[:15]}" in text.replace("`", "") for warning in warnings)


def test_a_registry_with_a_scheme_is_refused(page, stack):
    page.goto(f"{stack.url}/#/packing?file=manifests&kubernetes_version=v1.34.3")
    expect(page.locator("pre")).to_contain_text("kube-scheduler:v1.34.3")
    page.get_by_label("Image registry").fill("https://images.example.org")
    expect(page.locator(".notice.error")).to_contain_text("https://")


def test_a_stranded_node_names_the_pod_that_took_its_cpu(page, stack, dump):
    dump.write(*STRANDED)
    page.goto(f"{stack.url}/#/nodes")
    page.get_by_role("link", name=re.compile("^starved")).click()
    expect(page.locator(".takers")).to_have_text("Taken by default/etl (64 CPU)")


def test_search_finds_states_reasons_users_projects_and_sizes(page, stack, dump):
    dump.write(*STRANDED, pod("talk", node="gpu-2", namespace="speech"))
    page.goto(f"{stack.url}/#/nodes?view=table")
    page.get_by_label("Source").select_option(SOURCE)
    for text, names in {
        "stranded": ["starved"],
        "H100 80GB": ["gpu-1", "gpu-2"],
        "not enough cpu": ["starved"],
        "h100-80gb": ["gpu-1", "gpu-2"],
        "cordoned": [MARKUP_NODE],
        "ada": ["gpu-1"],
        "speech": ["gpu-2"],
        "a100 40 GB": ["sick"],
    }.items():
        page.get_by_label("Search nodes").fill(text)
        expect(page.locator("tbody th"), text).to_have_text(names)


def test_a_pools_holders_have_their_gpu_ids(page, stack):
    nodes = stack.get("/v1/nodes", source="pool", detail=True)["nodes"]
    name, holder = next((each["node"], holder) for each in nodes for holder in each["facts"]["holders"])
    page.goto(f"{stack.url}/#/nodes/pool/{name}")
    expect(page.locator(".gpu-ids").first).to_have_text(", ".join(holder["units"]))


def test_values_of_a_later_release_are_shown_on_every_page(page, stack):
    page.add_init_script(AS_A_LATER_RELEASE)
    node_page = f"nodes/{SOURCE.replace('/', '%2F')}/gpu-1"
    for view, texts in {
        "": ["lsf", "Time shared units", "in repair", "3 unknown"],
        "find?format=pod": ["kind: Pod"],
        "nodes?view=table": ["H100 80 GB (time_shared)", "in repair"],
        "nodes": ["3 more unknown"],
        node_page: ["3 unknown"],
        "history": ["Time shared units"],
        "packing": ["KubeSchedulerConfiguration"],
    }.items():
        if view == "history":
            # The real server knows no such kind, and would refuse it as a filter.
            page.route(
                re.compile("kind=time"), lambda r: r.continue_(url=r.request.url.replace("time_shared", "whole"))
            )
        page.goto(f"{stack.url}/#/{view}")
        for text in texts:
            expect(page.locator("main"), view).to_contain_text(text)
        settled(page)
        expect(page.locator(".notice.error"), view).to_have_count(0)
