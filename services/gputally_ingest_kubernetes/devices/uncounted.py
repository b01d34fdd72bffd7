"""Resources and DRA drivers that look like accelerators, although gputally cannot count them."""

import re

_GPU = re.compile(r"gpu|cuda|^nvidia\.com/(mig|[0-9a-f]{4}$)|^amd\.com/.*(radeon|instinct|navi|vega|mi\d)|i915")
_OTHER = re.compile(
    r"(?<![a-z])v?(npu|tpu|xpu|dcu|mlu|gcu|ppu|hpu|vpu|lpu|rdu)s?(num|mem|cores?)?(?![a-z])"
    r"|ascend|accelerator|fpga|gaudi|habana|neuron|cambricon|hygon|enflame|iluvatar|metax|mthreads|kunlun|biren"
    r"|tenstorrent|furiosa|rebellions|graphcore|groq|cerebras|sambanova|qaic|xilinx|hailo|spyre|edgetpu"
)
# Amounts that go with a counted resource, and parts of a GPU machine that compute nothing.
_HARMLESS = re.compile(
    r"nvidia\.com/gpu(mem|mem-percentage|cores)$|volcano\.sh/vgpu-(memory|memory-percentage|cores)$"
    r"|gpu\.intel\.com/(millicores|memory\.max|tiles)$|monitoring$|nvswitch|audio|rdma|gpudirect"
    r"|^deviceclass\.resource\.kubernetes\.io/"
)


def looks_like_accelerator(name: str) -> bool:
    name = name.lower()
    return bool(_GPU.search(name) or _OTHER.search(name)) and not _HARMLESS.search(name)


def may_be_gpu_of(name: str, vendor: str) -> bool:
    """Whether an uncounted resource may be another way to hold that vendor's cards."""
    name = name.lower()
    named = [each for each in ("nvidia", "amd", "intel", "google", "aws") if each in name.partition("/")[0]]
    return vendor in named if named else bool(_GPU.search(name))
