{{- $external := .Values.external -}}
{{- if $external.enabled -}}
{{- include "klamm.checkValues" . -}}
{{- range $id := until (int .Values.replicas) }}
{{- $port := index $external.addresses $id | splitList ":" | last }}
{{- $annotations := deepCopy $external.annotations }}
{{- if lt $id (len $external.brokerAnnotations) }}
{{- $annotations = mergeOverwrite $annotations (index $external.brokerAnnotations $id) }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "klamm.metadata" (dict "root" $ "suffix" (printf "-%d-external" $id) "annotations" $annotations) | nindent 2 }}
spec:
  type: {{ $external.type }}
  # A broker leads partitions before all its replicas have caught up, and while it waits to stop.
  publishNotReadyAddresses: true
  {{- with $external.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
  selector: {{- include "klamm.brokerLabels" $ | nindent 4 }}
    apps.kubernetes.io/pod-index: "{{ $id }}"
  ports:
    - name: external
      port: {{ $port }}
      targetPort: external
      {{- if eq $external.type "NodePort" }}
      nodePort: {{ $port }}
      {{- end }}
{{- end }}
{{- end }}
