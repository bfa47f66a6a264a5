{{- if .Values.monitoring }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "corelog.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "corelog.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "corelog.labels" . | nindent 4 }}
spec: {{- .Files.Get "alerts.yml" | nindent 2 }}
{{- end }}
