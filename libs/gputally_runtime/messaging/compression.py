"""Inventory events in the stream: JSON, or that JSON as a zlib stream with a preset dictionary."""

import zlib
from contextlib import suppress

# Streams hold events that need these very bytes, so they never change. A zlib header names its dictionary by checksum.
_DICTIONARY = (
    b'"type":"waiting_observed","job":{"id":"","shape":{"gpus":1,"reason":"","source_type":"htcondor",'
    b'"findings":[{"code":"","severity":"warning","message":"","remedy":"","evidence":{"capability":"owners":["'
    b'"backfill":true,"priority":"slot":"slot1_1@","phase":"Claimed/Busy","utilisation":0."offers":{"GPU-'
    b'"step":{"start":"","driver":"gpu.nvidia.com","device_class":"","kind":"partition","profile":"1g.10gb",'
    b'"other_jobs":[{"blocked":"cordoned","faults":{"unhealthy":'
    b'{"source":"","source_type":"kubernetes","epoch":1,"sequence":1,"at":"20Z","type":"node_observed","digest":"",'
    b'"facts":{"name":"","devices":[{"vendor":"nvidia","model":"","memory_gb":80,"id":"nvidia.com/gpu","count":8,'
    b'"product":"NVIDIA-","resource":"nvidia.com/gpu"}],"holders":[{"cpu_milli":000,"memory_bytes":,"id":"",'
    b'"workload":"","user":"","project":"","units":{"nvidia.com/gpu":1},"phase":"Running","since":"20Z"}],'
    b'"slots":[{"name":"","cpu_milli":000,"memory_bytes":,"disk_bytes":,"jobs":1}],'
    b'"taints":[{"key":"nvidia.com/gpu","value":"present","sort":"ordinary"}],"physical_gpus":8,'
    b'"allocatable":{"cpu_milli":000,"memory_bytes":},"instance_type":"","labels":{"kubernetes.io/hostname":"",'
    b'"kubernetes.io/arch":"amd64","node.kubernetes.io/instance-type":"","topology.kubernetes.io/zone":"",'
    b'"nvidia.com/gpu.product":"NVIDIA-","nvidia.com/gpu.memory":"","nvidia.com/gpu.count":"8",'
    b'"nvidia.com/gpu.present":"true","nvidia.com/gpu.replicas":"1","nvidia.com/gpu.sharing-strategy":"none",'
    b'"nvidia.com/mig.strategy":"single"}}}'
)
# Events are short, and a larger window would take longer to set up than to use.
_PRIMED = zlib.compressobj(3, wbits=12, memLevel=4, zdict=_DICTIONARY)
_MOST_BYTES = 2**23


def compressed(event: bytes) -> bytes:
    compressor = _PRIMED.copy()
    return compressor.compress(event) + compressor.flush()


def plain(body: bytes) -> bytes:
    """The event's JSON. A body that is not compressed, or is damaged, comes back as it is."""
    if not body.startswith(b"{"):
        with suppress(zlib.error):
            decompressor = zlib.decompressobj(0, zdict=_DICTIONARY)
            event = decompressor.decompress(body, _MOST_BYTES)
            if decompressor.eof:
                return event
    return body
