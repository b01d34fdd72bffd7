{{- $clusters := or .Values.demo .Values.localCluster.enabled }}
{{- $pools := .Values.demo }}
{{- range .Values.sources }}
{{- if or .collector (eq (toString .type) "htcondor") }}{{ $pools = true }}{{ else }}{{ $clusters = true }}{{ end }}
{{- end }}
{{- if $clusters }}
{{- with .Values.ingestKubernetes }}
{{ include "gputally.deployment" (dict "root" $ "service" "ingest-kubernetes" "resources" .resources
  "credentials" .credentialsSecret "credentialsPath" "/etc/gputally/kubernetes") }}
{{- end }}
{{- end }}
{{- if $pools }}
---
{{- with .Values.ingestHtcondor }}
{{ include "gputally.deployment" (dict "root" $ "service" "ingest-htcondor" "resources" .resources
  "credentials" .credentialsSecret "credentialsPath" "/etc/gputally/htcondor" "privateCopy" "/tmp/tokens"
  "env" (dict "_CONDOR_SEC_TOKEN_DIRECTORY" "/tmp/tokens")) }}
{{- end }}
{{- end }}
