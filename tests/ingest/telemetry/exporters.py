"""Series as the exporters write them, and a cluster for them to be about."""

from datetime import UTC, datetime

from gputally.digests import digest_of
from gputally_ingest_kubernetes.reading import read_objects
from gputally_runtime.settings import Settings
from tests.harness import pod
from tests.harness.prometheus import series

UTIL, ENGINE = "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_PROF_GR_ENGINE_ACTIVE"
XID, REMAP = "DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DEV_ROW_REMAP_FAILURE"


def dcgm(metric, gpu=0, job=None, *, host="a", **more):
    """`job` is a pod of the namespace nlp."""
    held = {"namespace": "nlp", "pod": job, "container": "main"} if job else {}
    uuid = f"GPU-{digest_of(f'{host}{gpu}')[:8]}-0000-1111-2222-333344445555"
    return series(metric, **{"gpu": gpu, "UUID": uuid, "Hostname": host, **held, **more})


def running(name, gpus=1, *, on="a", started=1_700_000_000, **more):
    status = {"phase": "Running", "startTime": f"{datetime.fromtimestamp(started, UTC):%Y-%m-%dT%H:%M:%SZ}"}
    return pod(name, gpus, node=on, namespace="nlp", labels={"user": "ana"}, **more) | {"status": status}


def cluster(*objects):
    return read_objects("prod", [{"apiVersion": "v1", "kind": "PodList", "items": []}, *objects], Settings())
