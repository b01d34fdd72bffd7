"""Finds mistyped and misplaced fields. kubectl refuses them, and passing over one would judge another job."""

from difflib import get_close_matches

from gputally_ingest_kubernetes.workloads.documents import Place

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_RULES = f"{_REQUIRED} preferredDuringSchedulingIgnoredDuringExecution"
_CONTAINER = """name image command args workingDir ports envFrom env resources resizePolicy restartPolicy
    restartPolicyRules volumeMounts volumeDevices livenessProbe readinessProbe startupProbe lifecycle stdin stdinOnce
    terminationMessagePath terminationMessagePolicy imagePullPolicy securityContext tty"""
_FIELDS = {
    name: fields.split()
    for name, fields in {
        "object": "apiVersion kind metadata spec status",
        "metadata": """name generateName namespace labels annotations uid resourceVersion generation creationTimestamp
            deletionTimestamp deletionGracePeriodSeconds ownerReferences finalizers managedFields selfLink""",
        "template": "metadata spec",
        "Job": """parallelism completions activeDeadlineSeconds podFailurePolicy successPolicy backoffLimit selector
            backoffLimitPerIndex maxFailedIndexes manualSelector template ttlSecondsAfterFinished completionMode suspend
            podReplacementPolicy managedBy""",
        "Deployment": """replicas selector template strategy minReadySeconds revisionHistoryLimit paused
            progressDeadlineSeconds""",
        "StatefulSet": """replicas selector template volumeClaimTemplates serviceName podManagementPolicy ordinals
            updateStrategy revisionHistoryLimit minReadySeconds persistentVolumeClaimRetentionPolicy""",
        "spec": """volumes initContainers containers ephemeralContainers restartPolicy terminationGracePeriodSeconds
            activeDeadlineSeconds dnsPolicy nodeSelector serviceAccountName serviceAccount automountServiceAccountToken
            nodeName hostNetwork hostPID hostIPC shareProcessNamespace securityContext imagePullSecrets hostname
            subdomain affinity schedulerName tolerations hostAliases priorityClassName priority dnsConfig readinessGates
            runtimeClassName enableServiceLinks preemptionPolicy overhead topologySpreadConstraints setHostnameAsFQDN os
            hostUsers schedulingGates resourceClaims resources hostnameOverride workloadRef schedulingGroup""",
        "containers": _CONTAINER,
        "initContainers": _CONTAINER,
        "resources": "requests limits claims",
        "ports": "name hostPort containerPort protocol hostIP",
        "tolerations": "key operator value effect tolerationSeconds",
        "affinity": "nodeAffinity podAffinity podAntiAffinity",
        "nodeAffinity": _RULES,
        "podAffinity": _RULES,
        "podAntiAffinity": _RULES,
        _REQUIRED: """nodeSelectorTerms labelSelector namespaces topologyKey namespaceSelector matchLabelKeys
            mismatchLabelKeys""",
        "nodeSelectorTerms": "matchExpressions matchFields",
        "labelSelector": "matchLabels matchExpressions",
        "topologySpreadConstraints": """maxSkew topologyKey whenUnsatisfiable labelSelector minDomains
            nodeAffinityPolicy nodeTaintsPolicy matchLabelKeys""",
        "resourceClaims": "name resourceClaimName resourceClaimTemplateName",
    }.items()
}


def check_fields(place: Place, sort: str, doubts: list[str], *, deep: bool = True) -> None:
    """A field that is like none of ours may be a newer Kubernetes's, so it only raises a doubt."""
    for each in place.members() if isinstance(place.value, list) else [place]:
        for key in each.value if isinstance(each.value, dict) else ():
            if key not in _FIELDS[sort]:
                _unknown(each.at(key), key, _FIELDS[sort], doubts)
            elif deep and key in _FIELDS:
                check_fields(each.at(key), key, doubts)


def _unknown(place: Place, key: str, known: list[str], doubts: list[str]) -> None:
    if len(doubts) > 10:
        return
    lowered = {name.lower(): name for name in known}
    if near := get_close_matches(key[:63].lower(), lowered, n=1, cutoff=0.85):
        raise place.error(f"Kubernetes has no such field; did you mean {lowered[near[0]]}?")
    if "/" in key or key in ("cpu", "memory") or any(key in fields for fields in _FIELDS.values()):
        raise place.error("this field does not belong here; check its indentation")
    doubts.append(f"At {place.error('this field is not known, and Kubernetes may refuse it')}")
