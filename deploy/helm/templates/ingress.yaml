{{- if .Values.ingress.enabled }}
{{- $host := (urlParse .Values.url).hostname }}
{{- if eq $host "127.0.0.1" }}
{{- fail "With ingress.enabled, set url to the address that people open." }}
{{- end }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: {{ include "certdash.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "certdash.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.ingress.annotations }}
spec:
  {{- with .Values.ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- with .Values.ingress.tlsSecret }}
  tls:
    - {hosts: [{{ quote $host }}], secretName: {{ quote . }}}
  {{- end }}
  rules:
    - host: {{ quote $host }}
      http:
        paths:
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "certdash.name" . }}, port: {name: http}}
{{- end }}
