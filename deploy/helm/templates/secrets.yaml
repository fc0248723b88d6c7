{{- $name := include "certdash.name" . }}
{{- if not .Values.keys.existingSecret }}
{{- $kept := lookup "v1" "Secret" .Release.Namespace (printf "%s-keys" $name) }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}-keys
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "certdash.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
# Where Helm cannot look the old keys up, the API server refuses the new ones.
immutable: true
data:
  {{- if $kept }}
  {{- toYaml $kept.data | nindent 2 }}
  {{- else }}
  secret-key: {{ randAlphaNum 64 | b64enc }}
  encryption-keys: {{ randAlphaNum 64 | b64enc }}
  {{- end }}
{{- end }}
{{- with include "certdash.givenCredentials" . }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "certdash.labels" $ | nindent 4 }}
data: {{- trim . | nindent 2 }}
{{- end }}
