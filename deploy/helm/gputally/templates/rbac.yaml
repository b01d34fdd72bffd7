{{- if include "gputally.readsLocalCluster" . }}
{{- $role := printf "%s-%s-read" .Release.Namespace (include "gputally.name" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "gputally.metadata" (list . "ingest-kubernetes") | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "gputally.selector" (list . "ingest-kubernetes") | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes, pods]
    verbs: [list, watch]
  # Its UID is the cluster's fingerprint.
  - apiGroups: [""]
    resources: [namespaces]
    resourceNames: [kube-system]
    verbs: [get]
  - apiGroups: [resource.k8s.io]
    resources: [resourceslices, resourceclaims, devicetaintrules, deviceclasses]
    verbs: [list, watch]
  # The rest is for questions about jobs. No count depends on it.
  - apiGroups: [""]
    resources: [namespaces, resourcequotas, limitranges, persistentvolumeclaims, persistentvolumes]
    verbs: [list, watch]
  - {apiGroups: [storage.k8s.io], resources: [storageclasses], verbs: [list, watch]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [list, watch]}
  - {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaimtemplates], verbs: [list, watch]}
  - {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
  - {apiGroups: [apps], resources: [replicasets, statefulsets], verbs: [list, watch]}
  - apiGroups: [kueue.x-k8s.io]
    resources: [localqueues, clusterqueues, cohorts, resourceflavors, workloadpriorityclasses, workloads]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ quote $role }}
  labels:
    {{- include "gputally.selector" (list . "ingest-kubernetes") | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ quote $role }}}
subjects:
  - kind: ServiceAccount
    name: {{ include "gputally.name" . }}-ingest-kubernetes
    namespace: {{ quote .Release.Namespace }}
{{- end }}
