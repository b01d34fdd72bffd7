import pytest

from gputally.errors import InputError
from gputally_runtime.settings import reference
from gputally_runtime.settings.loading import as_environment, leaves, load_settings, variable_of
from tests.harness import ROOT


def test_flags_outrank_variables_which_outrank_the_file(tmp_path):
    config = tmp_path / "gputally.yaml"
    config.write_text("port: 1\nscheduler_port: 1\nnats: {port: 1}\n")
    environ = {"GPUTALLY_CONFIG": str(config), "GPUTALLY_PORT": "2", "GPUTALLY_SCHEDULER_PORT": "2"}
    settings = load_settings(flags={"port": 3, "nats.port": None}, environ=environ)
    assert (settings.port, settings.scheduler_port, settings.nats.port) == (3, 2, 1)


def test_a_child_process_gets_the_same_settings(tmp_path):
    config = tmp_path / "gputally.toml"
    config.write_text(
        'hide_names = true\nsources = [{name = "a", collector = "cm"}]\n[http]\ntoken = "0123456789abcdef0123"\n'
        '[rules]\nbackfill_tiers = []\nmachines = [{pattern = "x*", reason = "r", exclude = true}]\n'
    )
    settings = load_settings(config, environ={})
    assert load_settings(environ=as_environment(settings)) == settings


@pytest.mark.parametrize(
    ("text", "environ", "message"),
    [
        ("rules: {smalest_cpu: 1}", {}, "rules.smalest_cpu is not a setting; did you mean rules.smallest_cpu"),
        ("port: high", {}, "setting port: enter a whole number"),
        ("rules: {smallest_memory: 1GB}", {}, "setting rules.smallest_memory: '1GB' is not a quantity"),
        ("- a", {}, "must map names of settings to values"),
        ("a: [", {}, "is not valid YAML at line"),
        ("", {"GPUTALLY_PROT": "1"}, "GPUTALLY_PROT is not a setting; did you mean GPUTALLY_PORT"),
        ("", {"GPUTALLY_HTTP_PORT": "1"}, "did you mean GPUTALLY_PORT"),
        ("sources: [{name: a, colector: x}]", {}, "sources.0.colector is not a setting; .* sources.0.collector"),
        ("notify: [{url: x, severty: error}]", {}, "did you mean notify.0.severity"),
        ("notify: [{url: x, channel: y}]", {}, "notify.0.channel is not a setting$"),
        ("prices: {rates: [{per_hour: 1, form: 2027-01}]}", {}, "did you mean prices.rates.0.from"),
        ("rules: {machines: [{patern: x}]}", {}, "did you mean rules.machines.0.pattern"),
        ("sources: [{name: a, collector: x, prometheus: {uri: y}}]", {}, "did you mean sources.0.prometheus.url"),
        ("", {"GPUTALLY_NATS_PORT": "x"}, "setting GPUTALLY_NATS_PORT: "),
        ("sources: [{name: a, collector: x}, {name: a, collector: y}]", {}, "two sources are named 'a'"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, environ, message):
    config = tmp_path / "gputally.yaml"
    config.write_text(text)
    with pytest.raises(InputError, match=message):
        load_settings(config, environ=environ)


def test_every_setting_is_described_and_has_a_variable_of_its_own():
    assert [path for path, field in leaves() if not field.description] == []
    assert len({variable_of(path) for path, _ in leaves()}) == len(list(leaves()))


def test_the_settings_page_is_current():
    assert (ROOT / "docs/settings.md").read_text() == reference.markdown(), "run `make docs`"
