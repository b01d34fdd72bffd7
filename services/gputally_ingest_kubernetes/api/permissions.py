"""The read-only access that the ingest needs, as the rules of a ClusterRole."""

from gputally_ingest_kubernetes.records.kinds import plural
from gputally_ingest_kubernetes.records.optional_kinds import OPTIONAL

FOR_COUNTING: list[dict[str, list[str]]] = [
    {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list", "watch"]},
    {"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]},
    {
        "apiGroups": ["resource.k8s.io"],
        "resources": ["resourceslices", "resourceclaims", "devicetaintrules", "deviceclasses"],
        "verbs": ["list", "watch"],
    },
]
FOR_JOBS: list[dict[str, list[str]]] = [
    {
        "apiGroups": [group],
        "resources": [plural(name) for name, kind in OPTIONAL.items() if kind.group == group],
        "verbs": ["list", "watch"],
    }
    for group in dict.fromkeys(kind.group for kind in OPTIONAL.values())
]
RULES = FOR_COUNTING + FOR_JOBS
