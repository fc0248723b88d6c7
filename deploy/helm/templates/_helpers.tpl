{{- define "certdash.name" -}}
{{- $name := contains "certdash" .Release.Name | ternary .Release.Name (printf "%s-certdash" .Release.Name) -}}
{{- $name | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "certdash.selector" -}}
app.kubernetes.io/name: certdash
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "certdash.labels" -}}
{{ include "certdash.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "certdash.serviceAccount" -}}
{{- if .Values.serviceAccount.create -}}
{{ .Values.serviceAccount.name | default (include "certdash.name" .) }}
{{- else -}}
{{ required "With serviceAccount.create=false, set serviceAccount.name." .Values.serviceAccount.name }}
{{- end -}}
{{- end }}

{{/* Each variable that holds a credential: its value, or the existing Secret that has it. */}}
{{- define "certdash.credentials" -}}
{{- $sources := dict
  "DATABASE_URL" (list "database" "url")
  "REDIS_URL" (list "queue" "url")
  "CERTDASH_EMAIL_URL" (list "mail" "url")
  "CERTDASH_HEARTBEAT_URL" (list "heartbeat" "url")
  "CERTDASH_OIDC_CLIENT_SECRET" (list "oidc" "clientSecret")
-}}
{{- $given := dict -}}
{{- range $variable, $source := $sources -}}
  {{- $section := get $.Values (first $source) -}}
  {{- $value := get $section (last $source) -}}
  {{- if and $value $section.existingSecret -}}
    {{- fail (printf "Set either %s or %s.existingSecret, not both." (join "." $source) (first $source)) -}}
  {{- else if $section.existingSecret -}}
    {{- $_ := set $given $variable (dict "name" $section.existingSecret "key" $section.existingSecretKey) -}}
  {{- else if $value -}}
    {{- $_ := set $given $variable (dict "name" (include "certdash.name" $) "key" $variable "value" $value) -}}
  {{- end -}}
{{- end -}}
{{- toJson $given -}}
{{- end }}

{{/* The data of the chart's own Secret: the credentials that were given as values. */}}
{{- define "certdash.givenCredentials" -}}
{{- range include "certdash.credentials" . | fromJson }}
{{- if .value }}
{{ .key }}: {{ b64enc .value | quote }}
{{- end }}
{{- end }}
{{- end }}

{{- define "certdash.env" -}}
{{- $plain := dict
  "CERTDASH_HOME" "/data/certdash"
  "CERTDASH_URL" .Values.url
  "CERTDASH_CLUSTER_NAME" .Values.clusterName
  "CERTDASH_PROBES" (ternary "on" "off" .Values.probes.enabled)
  "CERTDASH_LOG_FORMAT" "json"
  "CERTDASH_EMAIL_FROM" .Values.mail.from
  "CERTDASH_ALERT_TO" (join "," .Values.mail.alertTo)
  "CERTDASH_OIDC_ISSUER" .Values.oidc.issuer
  "CERTDASH_OIDC_CLIENT_ID" .Values.oidc.clientId
-}}
{{- $secret := include "certdash.credentials" . | fromJson -}}
{{- if not $secret.REDIS_URL -}}
  {{- $_ := set $plain "REDIS_URL" "unix:///run/valkey/valkey.sock" -}}
{{- end -}}
{{- if .Values.issuers.existingSecret -}}
  {{- $_ := set $plain "CERTDASH_ISSUERS_FILE" (printf "/etc/certdash/issuers/%s" .Values.issuers.existingSecretKey) -}}
{{- end -}}
{{- $keys := .Values.keys.existingSecret | default (printf "%s-keys" (include "certdash.name" .)) -}}
{{- $_ := set $secret "CERTDASH_SECRET_KEY" (dict "name" $keys "key" "secret-key") -}}
{{- $_ := set $secret "CERTDASH_ENCRYPTION_KEYS" (dict "name" $keys "key" "encryption-keys") -}}
{{- range .Values.extraEnv -}}
  {{- $_ := unset $plain .name -}}
  {{- $_ := unset $secret .name -}}
{{- end -}}
{{- range $name, $value := $plain }}
{{- if $value }}
- name: {{ $name }}
  value: {{ $value | quote }}
{{- end }}
{{- end }}
{{- range $name, $source := $secret }}
- name: {{ $name }}
  valueFrom:
    secretKeyRef: {{ pick $source "name" "key" | toJson }}
{{- end }}
{{- with .Values.extraEnv }}
{{ toYaml . }}
{{- end }}
{{- end }}

{{- define "certdash.webArguments" -}}
{{- $arguments := list "web" "--bind=0.0.0.0:8000" "--in-cluster" -}}
{{- range .Values.namespaces -}}
  {{- $arguments = append $arguments (printf "--namespace=%s" .) -}}
{{- else -}}
  {{- $arguments = append $arguments "--all-namespaces" -}}
{{- end -}}
{{- with .Values.kubeconfig -}}
  {{- if .existingSecret -}}
    {{- $arguments = append $arguments (printf "--kubeconfig=/etc/certdash/kubeconfig/%s" .existingSecretKey) -}}
    {{- range .contexts -}}
      {{- $arguments = append $arguments (printf "--context=%s" .) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}
{{- $arguments = append $arguments "--apply=/etc/certdash/configuration/configuration.json" -}}
{{- if .Values.pruneConfiguration -}}
  {{- $arguments = append $arguments "--prune" -}}
{{- end -}}
{{- toJson $arguments -}}
{{- end }}
