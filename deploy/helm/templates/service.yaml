apiVersion: v1
kind: Service
metadata:
  name: {{ include "certdash.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "certdash.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "certdash.selector" . | nindent 4 }}
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}
