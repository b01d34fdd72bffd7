import pytest

from gputally_ingest_kubernetes.objects.device_selectors import selects

OF = "device.attributes['gpu.nvidia.com']"


@pytest.mark.parametrize(
    ("expression", "selected"),
    [
        (f"device.driver == 'gpu.nvidia.com' && {OF}.type != 'mig'", True),
        (f'{OF}.?type.orValue("") in ["mig", "gpu"]', True),
        (f"{OF}.type in []", False),
        (f"{OF}.?profile.orValue('') == '1g.10gb'", False),
        (f"{OF}.?profile.orValue('whole') == 'whole'", True),
        (f"{OF}.profile == '1g.10gb'", None),
        (f"{OF}.type == 'mig' && true || true", None),
        (f"{OF}.type == 'mig' && true ? true : true", None),
        (f"!({OF}.type == 'gpu')", None),
        (f"false == ({OF}.?type.orValue('') == 'gpu' && {OF}.type == 'mig' && true)", None),
    ],
)
def test_comparisons_are_evaluated_and_the_rest_is_not_guessed(expression, selected):
    assert selects([expression], "gpu.nvidia.com", {"type": "gpu"}) is selected
