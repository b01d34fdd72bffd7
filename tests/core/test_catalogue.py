import pytest

from gputally.errors import InputError
from gputally_runtime.catalogue import load_catalogue
from gputally_runtime.settings import Settings
from tests.core.builders import CATALOGUE


@pytest.mark.parametrize(
    ("product", "memory_mib", "label"),
    [
        ("NVIDIA-H100-80GB-HBM3", 81559, "H100 80 GB"),
        ("NVIDIA H100 NVL", 95830, "H100 94 GB"),
        ("NVIDIA-H100-PCIe", None, "H100 80 GB"),
        ("H100_NVLINK_80GB", None, "H100 80 GB"),
        ("nvidia-h100-mega-80gb", None, "H100 80 GB"),
        ("nvidia-h200-141gb", None, "H200 141 GB"),
        ("NVIDIA-H200", 143771, "H200 141 GB"),
        ("NVIDIA-B200", 183359, "B200 180 GB"),
        ("NVIDIA GH200 480GB", 97871, "GH200 96 GB"),
        ("nvidia-tesla-a100", None, "A100 40 GB"),
        ("a100", None, "A100"),
        ("a100", 81920, "A100 80 GB"),
        ("A100_NVLINK", 40960, "A100 40 GB"),
        ("NVIDIA A100 80GB PCIe", None, "A100 80 GB"),
        ("A100-SXM4-40GB", 47661, "A100 40 GB"),
        ("Tesla-T4", 15360, "T4 16 GB"),
        ("Tesla V100-SXM2-32GB", None, "V100 32 GB"),
        ("NVIDIA-L40S", 45468, "L40S 48 GB"),
        ("NVIDIA-L40", None, "L40 48 GB"),
        ("nvidia-l4", 23034, "L4 24 GB"),
        ("a10g", 22888, "A10G 24 GB"),
        ("NVIDIA-A10", None, "A10 24 GB"),
        ("NVIDIA GeForce RTX 2080 Ti", 10822, "RTX-2080-TI 11 GB"),
        ("rtx2080ti", None, "RTX-2080-TI 11 GB"),
        ("NVIDIA-NVIDIA GeForce RTX 3090", 24576, "RTX-3090 24 GB"),
        ("NVIDIA-RTX-6000-Ada-Generation", 49140, "RTX-6000-ADA 48 GB"),
        ("Quadro RTX 6000", None, "RTX-6000 24 GB"),
        ("NVIDIA-RTX-PRO-6000-Blackwell-Server-Edition", 97887, "RTX-PRO-6000 96 GB"),
        ("NVIDIA GeForce RTX 4070 Ti SUPER", 16376, "RTX-4070-TI-SUPER 16 GB"),
        ("AMD_Instinct_MI300X_OAM", None, "MI300X 192 GB"),
        ("Max_1550", None, "MAX-1550 128 GB"),
        ("tpu-v5-lite-podslice", None, "TPU-V5E 16 GB"),
        ("NVIDIA-A100-SXM4-40GB-MIG-1g.5gb", 4864, "A100 1g.5gb"),
        ("NVIDIA H100 80GB HBM3 MIG 3g.40gb", None, "H100 3g.40gb"),
        ("Tesla-T4-SHARED", 15360, "T4 16 GB (fractional)"),
        ("NVIDIA-A16-4Q", 4096, "A16 4 GB (virtual)"),
        ("GRID A100D-40C", None, "A100 40 GB (virtual)"),
        ("NVIDIA-Z900-SXM9-300GB", None, "Z900 300 GB"),
        ("nvidia", None, "unknown model"),
        (None, None, "unknown model"),
    ],
)
def test_every_spelling_gives_one_model_with_its_marketed_memory(product, memory_mib, label):
    assert CATALOGUE.identify(product, memory_mib=memory_mib).label == label


def test_an_instance_type_settles_the_model_only_where_it_is_listed():
    cards, count = CATALOGUE.by_instance_type("p4de.24xlarge")
    assert (cards.label, count, CATALOGUE.by_instance_type("n1-standard-8")) == ("A100 80 GB", 8, None)


def test_a_site_extends_the_catalogue(tmp_path):
    additions = tmp_path / "site.toml"
    additions.write_text('[models]\nZ9 = { vendor = "acme", memory_gb = [50], aliases = ["zed-nine"] }')
    catalogue = load_catalogue(Settings(catalogue=additions))
    found = catalogue.identify("Zed_Nine")
    assert (found.vendor, found.label, catalogue.knows("H100")) == ("acme", "Z9 50 GB", True)


def test_a_mistake_in_a_sites_catalogue_is_named(tmp_path):
    additions = tmp_path / "site.toml"
    additions.write_text('[models]\nZ9 = { vendor = "acme", memroy_gb = [50] }')
    with pytest.raises(InputError, match=r"site\.toml.*models\.Z9\.memroy_gb"):
        load_catalogue(Settings(catalogue=additions))
