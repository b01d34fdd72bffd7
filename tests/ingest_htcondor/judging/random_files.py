"""Submit files as people write them, by chance."""

REQUIREMENTS = [
    'Machine == "gpu01.example.org"',
    'TARGET.Machine != "GPU01.example.org"',
    "(Target.HasStaging == true)",
    "HasStaging =!= true",
    "OpSysMajorVer >= 8 && Rack > 1",
    "OpSysMajorVer == 7",
    'regexp("^gpu0[2-9]", Machine) || Rack == 1',
    'stringListMember("fast", Features)',
    "TotalGPUs >= 4",
    "GPUs_GlobalMemoryMb > 50000",
    "ifThenElse(isUndefined(HasStaging), Rack == 2, MY.RequestCpus < 4)",
    "TARGET.Memory >= 1024",
    "(Rack == 1) && \\\n   (TotalCpus > 4)",
]
GPU_LINES = [
    "gpus_minimum_memory = 48GB",
    "gpus_minimum_memory = 40000",
    "gpus_minimum_memory = 96 G",
    "gpus_minimum_capability = 8.5",
    "gpus_maximum_capability = 8.0",
    "gpus_minimum_runtime = 11.8",
    "require_gpus = Capability >= 8.0 && GlobalMemoryMb < 50000",
    'require_gpus = DeviceName == "h100"',
    'require_gpus = regexp("A100", DeviceName) || !ECCEnabled',
    "require_gpus = Capability > 7\ngpus_minimum_capability = 9.5",
]
OTHER_LINES = [
    '+GPUJobLength = "short"',
    'MY.GPUJobLength = "Medium"',
    'length = long\n+GPUJobLength = "$(length)"',
    'GPUJobLength = "short"',
    '+ProjectName = "cryoem"',
    "+WantBackfill = true",
    "+Seed = $(Process)",
    "should_transfer_files = NO",
    "should_transfer_files = yes\nwhen_to_transfer_output = ON_EXIT",
    "accounting_group = physics",
    "request_licences = 2",
    "if defined big\n request_cpus = 32\nelse\n priority = 3\nendif",
    "if version >= 9.0\n+Modern = true\nendif",
    "# request_gpus = 64",
    "rank = Memory",
]
GPUS = [1] * 9 + [2, 2, 2, 3, 4, 5]
QUEUES = ["queue", "queue", "Queue 1", "queue 2", "queue 3", "queue 5", "n = 2\nqueue $(n)", "queue seed in (1, 2)"]
QUEUES += ["queue 2 a,b from (\n x 1\n # y 2\n z 3\n)", "queue\nrequest_gpus = 2\nqueue", "queue request_cpus in 1 6"]


def random_file(chance):
    def size(megabytes, unit):
        return chance.choice(
            [f"{megabytes}MB", f"{megabytes} m", f"{megabytes / 1024:g}G", f"{megabytes * 1024 // unit}"]
        )

    memory = size(chance.choice([128, 512, 1024, 1500, 2048, 4096, 4096, 5400, 8192, 16384, 20480]), 1024)
    lines = [
        f"{chance.choice(['request_gpus', 'Request_GPUs', 'RequestGpus'])} = {chance.choice(GPUS)}",
        f"request_cpus = {chance.choice([1, 1, 1, 2, 2, 4, 6, 9, '2 * RequestGPUs'])}",
        chance.choice(
            [f"request_memory = {memory}", f"request_memory=$(mem)\nmem = {memory}", "request_memory = 2*1024"]
        ),
        f"request_disk = {size(chance.choice([1, 100, 100, 1024, 1024, 2048, 3072, 5120, 12288]), 1)}",
    ]
    lines += [f"requirements = {chance.choice(REQUIREMENTS)}"] * (chance.random() < 0.4)
    lines += [chance.choice(GPU_LINES)] * (chance.random() < 0.3)
    lines += chance.sample(OTHER_LINES, chance.randrange(4))
    chance.shuffle(lines)
    return "\n".join(["executable = /bin/sleep", "arguments = 3600", *lines, chance.choice(QUEUES), ""])
