{{- define "gputally.settings" -}}
{{- if and .Values.demo .Values.sources }}{{ fail "the demo cannot run beside real sources" }}{{ end -}}
{{- if .Values.settings.sources }}{{ fail "give sources under `sources`, not under `settings`" }}{{ end -}}
{{- if .Values.settings.notify }}{{ fail "targets are secrets: give them under `notifier.targets`, not under `settings`" }}{{ end -}}
{{- if dig "telemetry" "token" "" .Values.settings }}{{ fail "a token is a secret: give a source's `prometheus` a token_file" }}{{ end -}}
{{- $sources := .Values.sources -}}
{{- if include "gputally.readsLocalCluster" . -}}
{{- $local := dict "name" .Values.localCluster.name "in_cluster" true -}}
{{- with .Values.localCluster.prometheus }}{{ $_ := set $local "prometheus" . }}{{ end -}}
{{- $sources = prepend $sources $local -}}
{{- end -}}
{{- $own := dict "sources" $sources "demo" .Values.demo "http" (dict "public" .Values.http.public) -}}
{{- $_ := set $own "nats" (dict "replicas" .Values.nats.streamReplicas) -}}
{{- with dig "http" "allowed_hosts" list .Values.settings -}}
{{- /* The services ask each other, and other pods ask them, by these names. */ -}}
{{- $hosts := . -}}
{{- range list "query" "scheduler-config" -}}
{{- $service := printf "%s-%s" (include "gputally.name" $) . -}}
{{- $inNamespace := printf "%s.%s" $service $.Release.Namespace -}}
{{- $hosts = concat $hosts (list $service $inNamespace (print $inNamespace ".svc") (print $inNamespace ".svc.cluster.local")) -}}
{{- end -}}
{{- $_ := set $own.http "allowed_hosts" $hosts -}}
{{- end -}}
{{- if .Values.catalogue }}{{ $_ := set $own "catalogue" "/etc/gputally/settings/catalogue.toml" }}{{ end -}}
{{- /* JSON, which is YAML too, and keeps large whole numbers whole. */ -}}
{{ mergeOverwrite (deepCopy .Values.settings) $own | toPrettyJson }}
{{- end -}}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "gputally.metadata" (list . "settings") | nindent 2 }}
data:
  gputally.yaml: |
    {{- include "gputally.settings" . | nindent 4 }}
  {{- with .Values.catalogue }}
  catalogue.toml: {{ quote . }}
  {{- end }}
