{{- $monitor := .Values.metrics.serviceMonitor -}}
{{- if $monitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "klamm.metadata" (dict "root" . "labels" $monitor.labels) | nindent 2 }}
spec:
  # Only the headless Service has these labels, so each broker is scraped once, whether it is ready or not.
  selector:
    matchLabels: {{- include "klamm.brokerLabels" . | nindent 6 }}
  endpoints:
    - port: console
      path: /metrics
      interval: {{ $monitor.interval }}
      scheme: {{ .Values.tls.enabled | ternary "https" "http" }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "klamm.job" . | quote }}}
        # A pod keeps its name through a restart, and not its address.
        - {action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name]}
      {{- if .Values.tls.enabled }}
      tlsConfig:
        serverName: {{ include "klamm.host" . | quote }}
        ca:
          secret: {name: {{ quote .Values.tls.existingSecret }}, key: ca.crt}
      {{- end }}
      {{- if .Values.auth.enabled }}
      basicAuth:
        username: {name: {{ quote $monitor.existingSecret }}, key: username}
        password: {name: {{ quote $monitor.existingSecret }}, key: password}
      {{- end }}
{{- end }}
