"""The alert rules and the Grafana dashboard, against a real Prometheus that scrapes the demo."""

import json
import re
import subprocess

import httpx
import pytest
import yaml

from tests.harness import ROOT, Process, Stack, free_port, tool

pytestmark = pytest.mark.real
RULES = ROOT / "deploy/prometheus"
DASHBOARD = json.loads((ROOT / "deploy/grafana/gputally.json").read_text())
ALERTS = [rule for group in yaml.safe_load((RULES / "alerts.yml").read_text())["groups"] for rule in group["rules"]]
VARIABLES = {"$source": ".*", "$model": ".*", "$kind": "whole", "$__rate_interval": "1m"}


def promtool(*arguments, input=None):
    done = subprocess.run([tool("promtool"), *arguments], input=input, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr


def filled(expression):
    return re.sub(r"\$\w+", lambda match: VARIABLES[match[0]], expression)


class Prometheus:
    def __init__(self, stack, process, url):
        self.stack, self.process, self.http = stack, process, httpx.Client(base_url=url, timeout=60, trust_env=False)

    def query(self, expression):
        answer = self.http.get("/api/v1/query", params={"query": filled(expression)})
        assert answer.status_code != 400, answer.text
        return answer.raise_for_status().json()["data"]["result"]

    def wait_for(self, expression):
        return self.process.wait_until(lambda: self.query(expression), expression, ignoring=httpx.HTTPError)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    """It scrapes the query service under two names, as it would two replicas."""
    folder, port = tmp_path_factory.mktemp("prometheus"), free_port()
    with Stack("--demo", env={"GPUTALLY_HTTP_TOKEN": "secret"}) as stack:
        config = yaml.safe_load((RULES / "prometheus.yml").read_text())
        config |= {"global": {"scrape_interval": "1s"}, "rule_files": [str(RULES / "alerts.yml")]}
        targets = [f"127.0.0.1:{stack.port}", f"localhost:{stack.port}", f"127.0.0.1:{stack.scheduler_port}"]
        config["scrape_configs"][0] |= {
            "static_configs": [{"targets": targets}],
            "authorization": {"credentials": "secret"},
        }
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        flags = [f"--web.listen-address=127.0.0.1:{port}", f"--storage.tsdb.path={folder}/data"]
        with Process([tool("prometheus"), f"--config.file={folder}/prometheus.yml", *flags]) as process:
            running = Prometheus(stack, process, f"http://127.0.0.1:{port}")
            running.wait_for('sum(up) == 3 and sum(gputally_source_status{status="fresh"}) == 8')
            yield running
            running.http.close()


def test_every_alert_fires_when_it_should_and_not_before():
    promtool("check", "config", RULES / "prometheus.yml")
    promtool("test", "rules", RULES / "alerts_test.yml")
    cases = [
        case
        for test in yaml.safe_load((RULES / "alerts_test.yml").read_text())["tests"]
        for case in test["alert_rule_test"]
    ]
    assert {case["alertname"] for case in cases if case["exp_alerts"]} == {rule["alert"] for rule in ALERTS}


def test_the_alerts_read_metrics_and_findings_that_exist(prometheus):
    selectors = {found for rule in ALERTS for found in re.findall(r"gputally_\w+(?:\{.*?\})?", rule["expr"])}
    assert len(selectors) >= len(ALERTS)
    for selector in selectors:
        # The demo need not have every finding open at this moment.
        if finding := re.fullmatch(r'(\w+)\{code="(\w+)"\}', selector):
            assert f"`{finding[2]}`" in (ROOT / "docs/states.md").read_text("utf-8")
        assert prometheus.wait_for(f'{finding[1]}{{code!=""}}' if finding else selector)


def test_the_metrics_follow_prometheus_conventions(prometheus):
    promtool("check", "metrics", input=prometheus.stack.http.get("/metrics").text)


def test_every_query_of_the_dashboard_has_an_answer(prometheus):
    prometheus.stack.http.get("/v1/fit?gpus=0")
    expressions = [target["expr"] for panel in DASHBOARD["panels"] for target in panel.get("targets", [])]
    assert len(expressions) > 20
    for expression in expressions:
        assert prometheus.wait_for(expression)
    for variable in (each for each in DASHBOARD["templating"]["list"] if each["type"] == "query"):
        selector, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        assert all(series["metric"][label] for series in prometheus.wait_for(selector))


def test_replicas_are_not_added_together(prometheus):
    [total] = (panel["targets"][0]["expr"] for panel in DASHBOARD["panels"] if panel["title"] == "Total")
    whole = prometheus.stack.total("total", kind="whole")
    assert prometheus.wait_for(f'sum(gputally_units{{kind="whole"}}) >= {2 * whole}')
    assert prometheus.wait_for(f"{total} <= 1.2 * {whole}")
