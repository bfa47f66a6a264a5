{{- $secrets := dict "tls" .Values.tlsSecret "peer-tls" .Values.peerTlsSecret "users" .Values.usersSecret }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "corelog.labels" . | nindent 4 }}
spec:
  serviceName: {{ .Release.Name }}
  replicas: {{ .Values.brokers }}
  # No broker is ready until the others have started. Updates still go one at a time.
  podManagementPolicy: Parallel
  minReadySeconds: 10
  selector:
    matchLabels: {{- include "corelog.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "corelog.labels" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      # A service named `kafka` would otherwise set KAFKA_* variables.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 300
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: Localhost, localhostProfile: {{ .Values.seccompProfile | quote }}}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "corelog.labels" . | nindent 18 }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "corelog.labels" . | nindent 14 }}
      containers:
        - name: corelog
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          args:
            - serve
            - --env=KAFKA
            - --node-id=$(INDEX)
            - --advertise=$(POD).{{ include "corelog.domain" . }}:9092
            - --set=broker.rack=$(ZONE)
            {{- range $key, $value := mergeOverwrite (include "corelog.settings" . | fromYaml) .Values.settings }}
            {{- $value = kindIs "slice" $value | ternary (join (eq $key "super.users" | ternary ";" ",") $value) $value }}
            {{- /* Helm would print a large number with an exponent. */}}
            - {{ printf "--set=%s=%s" $key (kindIs "string" $value | ternary $value (toJson $value)) | replace "$" "$$" | quote }}
            {{- end }}
          env:
            - name: POD
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: INDEX
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}}
            - name: ZONE
              valueFrom: {fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: peers, containerPort: 9093}
            - {name: metrics, containerPort: 9644}
          {{- $scheme := get .Values.settings "metrics.ssl.enable" | toString | eq "true" | ternary "HTTPS" "HTTP" }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics, scheme: {{ $scheme }}}
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz/rolling, port: metrics, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 5
          # With only limits, the requests equal them, as pinning needs.
          resources:
            limits: {cpu: {{ int .Values.cores }}, memory: {{ .Values.memory }}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            {{- range until (int .Values.storage.drives) }}
            - {name: drive-{{ . }}, mountPath: /drives/{{ . }}}
            {{- end }}
            - {name: tmp, mountPath: /tmp}
            {{- range $name, $secret := $secrets }}{{ if $secret }}
            - {name: {{ $name }}, mountPath: /secrets/{{ $name }}, readOnly: true}
            {{- end }}{{ end }}
      volumes:
        - {name: tmp, emptyDir: {}}
        {{- range $name, $secret := $secrets }}{{ if $secret }}
        - {name: {{ $name }}, secret: {secretName: {{ quote $secret }}, defaultMode: 0440}}
        {{- end }}{{ end }}
  volumeClaimTemplates:
    {{- range until (int .Values.storage.drives) }}
    - metadata: {name: drive-{{ . }}}
      spec:
        accessModes: [ReadWriteOnce]
        storageClassName: {{ quote $.Values.storage.className }}
        resources: {requests: {storage: {{ $.Values.storage.size }}}}
    {{- end }}
