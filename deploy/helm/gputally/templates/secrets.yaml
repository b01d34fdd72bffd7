{{- if not .Values.existingSecret }}
{{- if and .Values.nats.url (eq .Values.nats.authentication "password") }}
{{- fail "an outside NATS needs its passwords in existingSecret, or another nats.authentication" }}
{{- end }}
{{- $keys := list "http-token" }}
{{- if not .Values.nats.url }}
{{- range include "gputally.natsUsers" . | splitList " " }}{{ $keys = append $keys (print "nats-" .) }}{{ end }}
{{- end }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "gputally.secret" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "gputally.metadata" (list . "secrets") | nindent 2 }}
data:
  {{- /* An upgrade keeps them. Only letters, since nats-server would read a leading digit as a number. */}}
  {{- range $keys }}
  {{ . }}: {{ get $kept . | default (randAlpha 40 | b64enc) | quote }}
  {{- end }}
{{- end }}
