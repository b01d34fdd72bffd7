{{- if include "gputally.targetsSecret" . }}
{{- with .Values.notifier.targets }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "gputally.metadata" (list $ "targets") | nindent 2 }}
data:
  notify: {{ toJson . | b64enc | quote }}
{{- end }}
---
{{ include "gputally.service" (list . "notifier" "http" 8080) }}
  clusterIP: None
---
# One pod, with a volume that records what was sent.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "gputally.metadata" (list . "notifier") | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "gputally.name" . }}-notifier
  selector:
    matchLabels:
      {{- include "gputally.selector" (list . "notifier") | nindent 6 }}
  template:
    {{- include "gputally.pod" (dict "root" . "service" "notifier" "env" (dict "GPUTALLY_DATA_DIR" "/data")
      "resources" .Values.notifier.resources) | nindent 4 }}
  volumeClaimTemplates:
    {{- include "gputally.claim" .Values.notifier.storage | nindent 4 }}
{{- end }}
