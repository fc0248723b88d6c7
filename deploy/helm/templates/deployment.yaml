{{- $name := include "certdash.name" . }}
{{- $credentials := include "certdash.credentials" . | fromJson }}
{{- if and (gt (int .Values.replicas) 1) (not (and $credentials.DATABASE_URL $credentials.REDIS_URL)) }}
{{- fail "Replicas must share their database and queue: set both database and queue, or replicas=1." }}
{{- end }}
{{- $processes := list
  (list "web" (include "certdash.webArguments" . | fromJsonArray))
  (list "scan-worker" (list "worker" "scans"))
  (list "worker" (list "worker" "alerts" "rotations" "--with-scheduler"))
  (list "watch" (list "watch"))
}}
{{- $files := dict "kubeconfig" .Values.kubeconfig "issuers" .Values.issuers }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "certdash.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  {{- if not $credentials.DATABASE_URL }}
  # SQLite's volume takes one pod at a time.
  strategy: {type: Recreate}
  {{- else }}
  # Spelt out, since Helm could not remove a default when changing back to Recreate.
  strategy: {type: RollingUpdate, rollingUpdate: {maxSurge: 1, maxUnavailable: 0}}
  {{- end }}
  selector:
    matchLabels: {{- include "certdash.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "certdash.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      annotations:
        kubectl.kubernetes.io/default-container: web
        # Restarts the pods when it changes, since it is applied at start.
        certdash.io/configuration: {{ .Values.configuration | toJson | sha256sum | quote }}
        {{- if include "certdash.givenCredentials" . }}
        # Restarts the pods at each upgrade. A digest would let whoever sees pods guess passwords.
        certdash.io/revision: {{ .Release.Revision | quote }}
        {{- end }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: {{ include "certdash.serviceAccount" . | quote }}
      automountServiceAccountToken: true
      # A Service named certdash would otherwise set variables that begin with CERTDASH_.
      enableServiceLinks: false
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- with get $.Values $field }}
      {{ $field }}: {{ toJson . }}
      {{- end }}
      {{- end }}
      containers:
        {{- if not $credentials.REDIS_URL }}
        - name: valkey
          image: {{ .Values.valkey.image | quote }}
          # Nothing is saved: SQL can refill the queue.
          command: [valkey-server, --port, "0", --save, "", --unixsocket, /run/valkey/valkey.sock, --unixsocketperm, "660", --dir, /run/valkey]
          securityContext: {{ toJson .Values.securityContext }}
          resources: {{ toJson .Values.valkey.resources }}
          volumeMounts:
            - {name: queue, mountPath: /run/valkey}
        {{- end }}
        {{- range $processes }}
        - name: {{ first . }}
          image: "{{ $.Values.image.repository }}:{{ $.Values.image.tag | default $.Chart.AppVersion | toJson | trimAll "\"" }}"
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: {{ last . | toJson }}
          env: {{- include "certdash.env" $ | trim | nindent 12 }}
            {{- if ne (first .) "web" }}
            - {name: CERTDASH_PULSE_FILE, value: /tmp/{{ first . }}.alive}
            {{- end }}
          {{- with $.Values.extraEnvFrom }}
          envFrom: {{ toJson . }}
          {{- end }}
          securityContext: {{ toJson $.Values.securityContext }}
          resources: {{ toJson $.Values.resources }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            {{- if eq (first .) "web" }}
            - {name: configuration, mountPath: /etc/certdash/configuration, readOnly: true}
            {{- end }}
            {{- if not $credentials.REDIS_URL }}
            - {name: queue, mountPath: /run/valkey}
            {{- end }}
            {{- range $volume, $file := $files }}
            {{- if $file.existingSecret }}
            - {name: {{ $volume }}, mountPath: /etc/certdash/{{ $volume }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- range $.Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
          {{- if eq (first .) "web" }}
          ports:
            - {name: http, containerPort: 8000}
          # Ten minutes, for a migration.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 10
          {{- else }}
          startupProbe:
            exec: {command: [certdash, alive]}
            timeoutSeconds: 10
            periodSeconds: 5
            failureThreshold: 120
          livenessProbe:
            exec: {command: [certdash, alive]}
            timeoutSeconds: 10
            periodSeconds: 30
          {{- end }}
        {{- end }}
      volumes:
        - name: data
          {{- if $credentials.DATABASE_URL }}
          emptyDir: {}
          {{- else }}
          persistentVolumeClaim:
            claimName: {{ .Values.persistence.existingClaim | default $name | quote }}
          {{- end }}
        # In memory, since a cluster's client key passes through it.
        - {name: tmp, emptyDir: {medium: Memory}}
        - {name: configuration, configMap: {name: {{ $name }}}}
        {{- if not $credentials.REDIS_URL }}
        - {name: queue, emptyDir: {}}
        {{- end }}
        {{- range $volume, $file := $files }}
        {{- with $file.existingSecret }}
        - {name: {{ $volume }}, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
