import re

import yaml

from gputally_ingest_kubernetes.api.permissions import RULES
from tests.harness import ROOT


def test_the_documented_role_is_the_one_that_is_tested():
    [role] = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.DOTALL)
    assert yaml.safe_load(role)["rules"] == RULES
