{{- $users := include "gputally.usersInUse" . | fromJsonArray }}
{{- if has "ingest-kubernetes" $users }}
{{- with .Values.ingestKubernetes }}
{{ include "gputally.deployment" (dict "root" $ "service" "ingest-kubernetes" "resources" .resources
  "credentials" .credentialsSecret "credentialsPath" "/etc/gputally/kubernetes") }}
{{- end }}
{{- end }}
{{- if has "ingest-htcondor" $users }}
---
{{- with .Values.ingestHtcondor }}
{{ include "gputally.deployment" (dict "root" $ "service" "ingest-htcondor" "resources" .resources
  "credentials" .credentialsSecret "credentialsPath" "/etc/gputally/htcondor" "privateCopy" "/tmp/tokens"
  "env" (dict "_CONDOR_SEC_TOKEN_DIRECTORY" "/tmp/tokens")) }}
{{- end }}
{{- end }}
{{- if has "ingest-slurm" $users }}
---
{{- with .Values.ingestSlurm }}
{{ include "gputally.deployment" (dict "root" $ "service" "ingest-slurm" "resources" .resources
  "credentials" .credentialsSecret "credentialsPath" "/etc/gputally/slurm") }}
{{- end }}
{{- end }}
