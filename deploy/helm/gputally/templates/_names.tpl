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

{{/* Empty if there is no target. */}}
{{- define "gputally.targetsSecret" -}}
{{- with .Values.notifier -}}
{{- if and .targets .targetsSecret }}{{ fail "give notifier.targets or notifier.targetsSecret, not both" }}{{ end -}}
{{ if .targets }}{{ include "gputally.name" $ }}-targets{{ else }}{{ .targetsSecret }}{{ end }}
{{- end -}}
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
ingest-kubernetes ingest-htcondor ingest-slurm accounting notifier query subscriber
{{- end -}}

{{/* The NATS users that this release needs, as a JSON list. */}}
{{- define "gputally.usersInUse" -}}
{{- $users := list "accounting" "query" "subscriber" -}}
{{- if include "gputally.targetsSecret" . }}{{ $users = append $users "notifier" }}{{ end -}}
{{- if .Values.demo }}{{ $users = concat $users (list "ingest-kubernetes" "ingest-htcondor" "ingest-slurm") }}{{ end -}}
{{- if .Values.localCluster.enabled }}{{ $users = append $users "ingest-kubernetes" }}{{ end -}}
{{- range .Values.sources -}}
{{- $type := .type | default (empty .collector | ternary (empty .slurm | ternary "kubernetes" "slurm") "htcondor") -}}
{{- if eq (toString .slurm) "local" }}{{ fail "the image has no scontrol: give a Slurm source slurmrestd's URL" }}{{ end -}}
{{- $users = append $users (print "ingest-" $type) -}}
{{- end -}}
{{ toJson $users }}
{{- end -}}
