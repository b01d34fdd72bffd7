"""The read-only access that the ingest needs, as the rules of a ClusterRole."""

RULES: list[dict[str, list[str]]] = [
    {"apiGroups": [""], "resources": ["nodes", "pods"], "verbs": ["list", "watch"]},
    {"apiGroups": [""], "resources": ["namespaces"], "resourceNames": ["kube-system"], "verbs": ["get"]},
    {
        "apiGroups": ["resource.k8s.io"],
        "resources": ["resourceslices", "resourceclaims", "devicetaintrules", "deviceclasses"],
        "verbs": ["list", "watch"],
    },
]
