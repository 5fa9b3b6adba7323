{{- include "klamm.checkValues" . -}}
{{- $shared := include "klamm.sharedProperties" . -}}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "klamm.metadata" (dict "root" .) | nindent 2 }}
data:
  {{- range $id := until (int .Values.replicas) }}
  {{- $advertised := printf "INTERNAL://%[1]s:9092,CONTROLLER://%[1]s:9093" (include "klamm.brokerHost" (list $ $id)) }}
  {{- if $.Values.external.enabled }}
  {{- $advertised = print $advertised ",EXTERNAL://" (index $.Values.external.addresses $id) }}
  {{- end }}
  {{- dict (printf "broker-%d.properties" $id) (printf "advertised.listeners=%s\n%s" $advertised $shared) | toYaml | nindent 2 }}
  {{- end }}
