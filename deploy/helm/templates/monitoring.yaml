{{- $monitoring := .Values.monitoring }}
{{- $name := include "certdash.name" . }}
{{- $job := printf "job=%q" ($monitoring.job | default $name) }}
{{- if $monitoring.tokenSecret }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "certdash.labels" . | fromYaml | merge (deepCopy $monitoring.labels) | toJson }}
spec:
  selector:
    matchLabels: {{- include "certdash.selector" . | nindent 6 }}
  endpoints:
    - port: http
      interval: 60s
      scrapeTimeout: 50s
      honorLabels: true
      authorization:
        credentials: {name: {{ quote $monitoring.tokenSecret }}, key: {{ quote $monitoring.tokenSecretKey }}}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ $monitoring.job | default $name | quote }}}
        # Else a finding about a cluster-scoped object would seem to be in certdash's namespace.
        - {action: labeldrop, regex: namespace}
{{- end }}
{{- if $monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "certdash.labels" . | fromYaml | merge (deepCopy $monitoring.labels) | toJson }}
spec: {{ .Files.Get "alerts.yaml" | replace `job="certdash"` $job | fromYaml | toJson }}
{{- end }}
{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name | trunc 53 }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ include "certdash.labels" . | fromYaml | merge (deepCopy $monitoring.dashboardLabels) | toJson }}
data:
  certdash.json: {{ .Files.Get "dashboard.json" | toJson }}
{{- end }}
