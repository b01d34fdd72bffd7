"""The ingest's judge, against the real API server and its controllers."""

import re
import shlex

import yaml
from click.testing import CliRunner

from gputally_cli.main import cli
from gputally_ingest_kubernetes.api.permissions import FOR_COUNTING, RULES
from gputally_ingest_kubernetes.doctor import diagnose
from gputally_runtime.settings import Settings, SourceSpec
from tests.harness import ROOT, node, pod, wait_until
from tests.ingest_kubernetes.following import Following
from tests.ingest_kubernetes.judging.builders import GPU, job, lead, quota

FILE = yaml.safe_dump(job(2, name="next"))


def fill_the_quota(cluster):
    [made] = cluster.create(quota({f"requests.{GPU}": 2}))
    wait_until(
        lambda: cluster.request("GET", f"{cluster.path(made)}/share")["status"].get("used"), "the quota's status"
    )
    cluster.create(node("a"), pod("resident", 2, node="a"))


def test_a_job_behind_a_quota_is_listed_and_explained_until_the_quota_goes(cluster, account):
    fill_the_quota(cluster)
    with Following(account(RULES)) as following:
        cluster.create(job(3))
        wait_until(lambda: [(each.workload, each.jobs) for each in following.jobs] == [("default/train", 3)])
        wait_until(lambda: lead(following.ask(waiting="default/train")) == lead(following.ask(text=FILE)) == "quota")
        cluster.delete(quota({}))
        following.wait_for(free=3, allocated=5)
        wait_until(lambda: not following.waiting)
        answer = following.ask(text=FILE)
        assert (answer.verdict, len(answer.caveats)) == ("yes", 1)


def test_a_selector_is_hopeless_only_while_no_node_meets_it(cluster):
    large = node("b", labels={"size": "large"}, cordoned=True)
    cluster.create(node("a"), pod("p", nodeSelector={"size": "large"}))
    with Following(cluster.kubeconfig) as following:
        for change, hopeless in ((None, True), (cluster.create, False), (cluster.delete, True)):
            change and change(large)
            wait_until(lambda hopeless=hopeless: [bool(each.never) for each in following.jobs] == [hopeless])


def test_an_account_made_for_counting_stays_fresh_and_says_what_it_cannot_check(cluster, account):
    fill_the_quota(cluster)
    kubeconfig = account(FOR_COUNTING)
    with Following(kubeconfig) as following:
        following.wait_for(free=6, allocated=2)
        answer = following.ask(text=FILE)
        assert (following.report.degraded, following.report.findings, answer.verdict) == (False, [], "yes")
        assert re.search(r"resourcequotas.* \(the account may not list them\)", answer.caveats[0])
        checks = diagnose(SourceSpec(name="lab", type="kubernetes", kubeconfig=str(kubeconfig)), Settings())
        assert all(each.ok for each in checks) and any("quotas are not checked" in each.detail for each in checks)
        account(RULES)
        wait_until(lambda: lead(following.ask(text=FILE)) == "quota", "the new rights to be used")


def test_the_documented_dump_and_the_live_source_agree(cluster, tmp_path):
    fill_the_quota(cluster)
    command = re.search(r"^kubectl (get nodes.*) >", (ROOT / "docs/jobs-kubernetes.md").read_text(), re.MULTILINE)[1]
    (dump := tmp_path / "cluster.json").write_text(cluster.kubectl(*shlex.split(command)))
    for source in (["--from", str(dump)], ["--kubeconfig", str(cluster.kubeconfig)]):
        result = CliRunner().invoke(cli, ["fit", *source, "--file", "-"], input=FILE)
        assert result.stdout.startswith("No:") and "is using 2" in result.stdout and "Not checked" not in result.stdout
