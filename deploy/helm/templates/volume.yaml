{{- $credentials := include "certdash.credentials" . | fromJson }}
{{- if not (or $credentials.DATABASE_URL .Values.persistence.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "certdash.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "certdash.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.persistence.size | quote }}
{{- end }}
