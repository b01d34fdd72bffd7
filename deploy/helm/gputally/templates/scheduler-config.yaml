{{- if .Values.schedulerConfig.enabled }}
{{ include "gputally.deployment" (dict "root" . "service" "scheduler-config"
  "resources" .Values.schedulerConfig.resources
  "env" (dict "GPUTALLY_URL" (printf "http://%s-query:8080" (include "gputally.name" .)))) }}
---
{{ include "gputally.service" (list . "scheduler-config" "http" 8080) }}
{{- end }}
