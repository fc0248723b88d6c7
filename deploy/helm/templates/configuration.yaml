{{- /* Even when it lists nothing, so that removing the last entry takes effect. */ -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "certdash.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "certdash.labels" . | nindent 4 }}
data:
  configuration.json: {{ .Values.configuration | default (dict "name" "helm") | toPrettyJson | quote }}
