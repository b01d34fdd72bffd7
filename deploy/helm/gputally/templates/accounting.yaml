{{- $taken := list }}
{{- range .Values.accounting.databases }}
{{- if and (not .sources) (gt (len $.Values.accounting.databases) 1) }}
{{- fail (printf "with several accounting.databases, %s must list its sources" .name) }}
{{- end }}
{{- range .sources }}
{{- if has . $taken }}{{ fail (printf "source %s is in two accounting.databases" .) }}{{ end }}
{{- $taken = append $taken . }}
{{- end }}
{{- $component := print "accounting-" .name }}
{{- $env := dict "GPUTALLY_DATA_DIR" "/data" }}
{{- with .sources }}{{ $_ := set $env "GPUTALLY_ACCOUNTING_SOURCES" (toJson .) }}{{ end }}
---
{{ include "gputally.service" (list $ $component "http" 8080) }}
  clusterIP: None
---
# One pod: only one process can open a database.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "gputally.metadata" (list $ $component) | nindent 2 }}
spec:
  replicas: 1
  serviceName: {{ include "gputally.name" $ }}-{{ $component }}
  selector:
    matchLabels:
      {{- include "gputally.selector" (list $ $component) | nindent 6 }}
  template:
    {{- include "gputally.pod" (dict "root" $ "service" "accounting" "component" $component "env" $env
      "resources" $.Values.accounting.resources) | nindent 4 }}
  volumeClaimTemplates:
    {{- include "gputally.claim" $.Values.accounting.storage | nindent 4 }}
{{- end }}
