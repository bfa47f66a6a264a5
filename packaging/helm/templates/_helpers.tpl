{{- define "corelog.labels" -}}
app.kubernetes.io/name: corelog
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "corelog.domain" -}}
{{ .Release.Name }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- /* What all brokers share, as YAML. */ -}}
{{- define "corelog.settings" -}}
{{- $voters := list }}
{{- range until (min .Values.voters .Values.brokers | int) }}
{{- $voters = append $voters (printf "%d@%s-%d.%s:9093" . $.Release.Name . (include "corelog.domain" $)) }}
{{- end }}
{{- $drives := list }}
{{- range until (int .Values.storage.drives) }}
{{- $drives = append $drives (printf "/drives/%d/corelog" .) }}
{{- end }}
voters: {{ join "," $voters }}
log.dirs: {{ join "," $drives }}
listen: 0.0.0.0:9092
peer.listen: 0.0.0.0:9093
metrics: 0.0.0.0:9644
cores: {{ .Values.cores }}
{{- if .Values.tlsSecret }}
security.protocol: {{ if .Values.usersSecret }}SASL_SSL{{ else }}SSL{{ end }}
ssl.certificate.file: /secrets/tls/tls.crt
ssl.key.file: /secrets/tls/tls.key
{{- end }}
{{- if .Values.peerTlsSecret }}
peer.ssl.certificate.file: /secrets/peer-tls/tls.crt
peer.ssl.key.file: /secrets/peer-tls/tls.key
peer.ssl.ca.file: /secrets/peer-tls/ca.crt
{{- end }}
{{- if .Values.usersSecret }}
{{- if not (and .Values.tlsSecret .Values.peerTlsSecret) }}
{{- fail "usersSecret needs tlsSecret, which protects the passwords, and peerTlsSecret, which lets new brokers join" }}
{{- end }}
sasl.users.file: /secrets/users/users
{{- end }}
{{- end }}
