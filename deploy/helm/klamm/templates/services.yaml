# Clients start from this Service, which leads to the brokers that are ready.
apiVersion: v1
kind: Service
metadata: {{- include "klamm.metadata" (dict "root" .) | nindent 2 }}
spec:
  selector: {{- include "klamm.brokerLabels" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: console, port: 8092, targetPort: console}
    {{- if .Values.registry.enabled }}
    - {name: registry, port: 8081, targetPort: registry}
    {{- end }}
---
# This one gives each broker its name. No broker is ready before a quorum has formed, so the names may not wait for that.
apiVersion: v1
kind: Service
{{- $labels := dict "app.kubernetes.io/component" "broker" }}
metadata: {{- include "klamm.metadata" (dict "root" . "suffix" "-brokers" "labels" $labels) | nindent 2 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {{- include "klamm.brokerLabels" . | nindent 4 }}
  ports:
    - {name: kafka, port: 9092, targetPort: kafka}
    - {name: peer, port: 9093, targetPort: peer}
    - {name: console, port: 8092, targetPort: console}
