# Prometheus rules that follow certdash's findings. The chart puts them in a PrometheusRule; they
# also work as a plain rule file, for a scrape job named certdash.
groups:
  - name: certdash
    rules:
      - alert: CertdashExpiry
        expr: |
          min by (cluster, kind, namespace, name, key, code, severity) (
            certdash_active_finding_deadline_timestamp_seconds{job="certdash"}
          )
        for: 5m
        annotations:
          summary: >-
            {{ $labels.code }}: {{ $labels.kind }}
            {{ with $labels.namespace }}{{ . }}/{{ end }}{{ $labels.name }}{{ with $labels.key }}, key {{ . }}{{ end }},
            in cluster {{ $labels.cluster }}
          description: Its deadline is {{ $value | humanizeTimestamp }}. The Findings page of certdash says what to do.
      - alert: CertdashFinding
        expr: |
          max by (cluster, kind, namespace, name, key, code, severity) (
            certdash_active_findings{job="certdash"}
            unless certdash_active_finding_deadline_timestamp_seconds{job="certdash"}
          )
        for: 5m
        annotations:
          summary: >-
            {{ $labels.code }}: {{ $labels.kind }}
            {{ with $labels.namespace }}{{ . }}/{{ end }}{{ $labels.name }}{{ with $labels.key }}, key {{ . }}{{ end }},
            in cluster {{ $labels.cluster }}
          description: The Findings page of certdash says what is wrong, and what to do.
      - alert: CertdashScanOverdue
        expr: max by (cluster) (certdash_scan_overdue{job="certdash"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: certdash has missed three scans of cluster {{ $labels.cluster }}
          description: Its findings may be out of date. Check the Clusters page, the scheduler and the workers.
      - alert: CertdashAbsent
        expr: absent(certdash_scan_overdue{job="certdash"})
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: certdash reports no cluster, so no certificate alert can fire
          description: Check that certdash runs and has a cluster, and that the scrape's token has not expired.
