import pytest
import yaml

from gputally_runtime.settings.loading import load_settings
from tests.docs.pages import PAGES, blocks


def is_a_config_file(text):
    """The others are Kubernetes objects and the chart's values."""
    return yaml.safe_load(text).keys().isdisjoint({"apiVersion", "localCluster"})


EXAMPLES = [(page.name, text) for page in PAGES for text in blocks(page, "yaml") if is_a_config_file(text)]


@pytest.mark.parametrize(("page", "text"), EXAMPLES, ids=[page for page, _ in EXAMPLES])
def test_every_config_file_loads(tmp_path, page, text):
    (config := tmp_path / "gputally.yaml").write_text(text)
    assert load_settings(config, environ={}).model_fields_set == yaml.safe_load(text).keys()
