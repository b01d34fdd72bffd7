{{/* Short enough for a StatefulSet's revision label, with "-accounting-" and a database's name after it. */}}
{{- define "gputally.name" -}}
{{- $name := contains "gputally" .Release.Name | ternary .Release.Name (printf "%s-gputally" .Release.Name) -}}
{{- if gt (len $name) 30 -}}
{{ trunc 23 $name | trimSuffix "-" }}-{{ sha256sum $name | trunc 6 }}
{{- else -}}
{{ $name }}
{{- end -}}
{{- end -}}

{{- define "gputally.secret" -}}
{{ .Values.existingSecret | default (printf "%s-secrets" (include "gputally.name" .)) }}
{{- end -}}

{{/* These two take (list $ COMPONENT). */}}
{{- define "gputally.selector" -}}
app.kubernetes.io/name: gputally
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end -}}

{{- define "gputally.metadata" -}}
{{- $root := first . -}}
name: {{ include "gputally.name" $root }}-{{ last . }}
namespace: {{ $root.Release.Namespace | quote }}
labels:
  {{- include "gputally.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ $root.Release.Service }}
{{- end -}}

{{- define "gputally.readsLocalCluster" -}}
{{ if and .Values.localCluster.enabled (not .Values.demo) }}true{{ end }}
{{- end -}}

{{- define "gputally.natsUsers" -}}
ingest-kubernetes ingest-htcondor accounting notifier query subscriber
{{- end -}}
