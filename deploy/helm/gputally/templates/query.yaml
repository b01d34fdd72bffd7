{{- $env := dict }}
{{- if .Values.schedulerConfig.enabled }}
{{- $_ := set $env "GPUTALLY_SCHEDULER_URL" (printf "http://%s-scheduler-config:8080" (include "gputally.name" .)) }}
{{- end }}
{{ include "gputally.deployment" (dict "root" . "service" "query" "env" $env
  "replicas" .Values.query.replicas "resources" .Values.query.resources) }}
---
{{ include "gputally.service" (list . "query" "http" 8080) }}
{{- if gt (int .Values.query.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "gputally.metadata" (list . "query") | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "gputally.selector" (list . "query") | nindent 6 }}
{{- end }}
{{- with .Values.ingress }}
{{- if .enabled }}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "gputally.metadata" (list $ "query") | nindent 2 }}
  annotations: {{ toJson .annotations }}
spec:
  {{- with .className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- if .tlsSecret }}
  tls: [{hosts: [{{ quote .host }}], secretName: {{ quote .tlsSecret }}}]
  {{- end }}
  rules:
    - host: {{ required "ingress.enabled needs ingress.host" .host | quote }}
      http:
        paths:
          - path: {{ dig "http" "path_prefix" "/" $.Values.settings | quote }}
            pathType: Prefix
            backend: {service: {name: {{ include "gputally.name" $ }}-query, port: {name: http}}}
{{- end }}
{{- end }}
