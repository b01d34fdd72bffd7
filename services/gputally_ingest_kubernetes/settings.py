"""How Kubernetes objects are read."""

from pydantic import Field

from gputally.base import Kind
from gputally_core.rules import Section
from gputally_core.traits import Traits

TRAITS = Traits(
    "kubernetes",
    "Kubernetes",
    namespaces=True,
    job_formats=("pod", "job", "snakemake"),
    bin_packing=True,
    preempts_by_priority=True,
    not_checked="quotas, queues, admission policies, affinity and volumes",
    unknown_model_remedy="Run the vendor's node labeller, or: kubectl label node {node} {label}=MODEL",
    fragmentation_remedy="Pack small jobs together: see `gputally scheduler preview`.",
)


class KubernetesSettings(Section):
    limit_seconds: float = Field(
        60, ge=3, le=86400, description="A cluster that has not been heard from for this long is stale"
    )
    timeout_seconds: float = Field(
        30, gt=0, le=3600, description="How long the API server, or a credential plugin, may stay silent in one request"
    )
    page_size: int = Field(500, ge=1, description="Objects in one page of a list")
    ordinary_taints: list[str] = Field(
        [
            "nvidia.com/gpu",
            "nvidia.com/gpu.shared",
            "nvidia.com/mig-*",
            "amd.com/gpu",
            "gpu.intel.com/i915",
            "gpu.intel.com/xe",
            "habana.ai/gaudi",
            "google.com/tpu",
            "aws.amazon.com/neuron",
            "aws.amazon.com/neuroncore",
            "sku=gpu",
        ],
        description="Taints that every GPU job tolerates, as shell patterns for `KEY` or `KEY=VALUE`",
    )
    blocking_taints: list[str] = Field(
        [
            "node.kubernetes.io/*",
            "node.cloudprovider.kubernetes.io/*",
            "node.cluster.x-k8s.io/uninitialized",
            "readiness.k8s.io/*",
            "*/agent-not-ready",
            "ToBeDeletedByClusterAutoscaler",
            "*-taint.cluster-autoscaler.kubernetes.io/*",
            "karpenter.sh/disrupted",
            "karpenter.sh/disruption",
            "karpenter.sh/unregistered",
            "cloud.google.com/impending-node-termination",
            "aws-node-termination-handler/*",
        ],
        description="Taints that make a node's idle units unavailable; any taint in neither list dedicates the node",
    )
    dedicating_device_taints: list[str] = Field(
        ["dedicated", "*/dedicated", "reserved", "*/reserved", "team", "*/team"],
        description="DRA device taints that keep a device for its owners; any other takes it out of service",
    )
    backfill_priority_classes: list[str] = Field(
        [], description="Priority classes whose pods are backfill, beside all pods of negative priority"
    )
    user_labels: list[str] = Field(
        ["user", "username", "owner", "hub.jupyter.org/username", "skypilot-user"],
        description="Pod labels that name the user; the first that a pod has is taken",
    )
    project_labels: list[str] = Field([], description="Pod labels that name the project; the default is the namespace")
    model_labels: list[str] = Field(
        [], description="The site's own node labels that name the GPU model; they are tried first"
    )
    extra_resources: dict[str, Kind] = Field(
        {}, description="More extended resources to count, each with its kind: `{example.com/gpu: whole}`"
    )
    extra_drivers: list[str] = Field([], description="More DRA drivers whose devices are GPUs")


class ClusterAddress(Section):
    kubeconfig: str | None = Field(None, description="A kubeconfig file; the usual one unless given")
    context: str | None = Field(None, description="A context in it; the current one unless given")
    in_cluster: bool = Field(False, description="Use the pod's own service account")
