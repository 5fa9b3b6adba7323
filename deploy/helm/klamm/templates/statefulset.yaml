{{- $name := include "klamm.name" . -}}
{{- $brokerLabels := include "klamm.brokerLabels" . | fromYaml -}}
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "klamm.metadata" (dict "root" .) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-brokers
  # No broker is ready before a quorum has formed, so none may wait for another. A rollout still takes one at a time.
  podManagementPolicy: Parallel
  selector:
    matchLabels: {{ toJson $brokerLabels }}
  template:
    metadata:
      labels: {{ merge dict $brokerLabels .Values.podLabels | toJson }}
      {{- $checksum := dict "checksum/settings" (include "klamm.sharedProperties" . | sha256sum) }}
      annotations: {{ merge $checksum .Values.podAnnotations | toJson }}
    spec:
      {{- include "klamm.pod" . | nindent 6 }}
      serviceAccountName: {{ quote $name }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      topologySpreadConstraints:
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: {{ eq .Values.spread.zones "required" | ternary "DoNotSchedule" "ScheduleAnyway" }}
          labelSelector:
            matchLabels: {{ toJson $brokerLabels }}
      affinity:
        podAntiAffinity:
          {{- $sameNode := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $brokerLabels) }}
          {{- if eq .Values.spread.nodes "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            - {{ toJson $sameNode }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm: {{ toJson $sameNode }}
          {{- end }}
      containers:
        - name: klamm
          {{- include "klamm.container" . | nindent 10 }}
          args:
            - serve
            - --node-id=$(POD_INDEX)
            - --config=/etc/klamm/config/broker-$(POD_INDEX).properties
            - --http=:8092
            - --log-level={{ .Values.logLevel }}
          env:
            - name: POD_INDEX
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['apps.kubernetes.io/pod-index']"}
            # It is empty unless Kubernetes copies the node's zone to the pod.
            - name: KLAMM_BROKER_RACK
              valueFrom:
                fieldRef: {fieldPath: "metadata.labels['topology.kubernetes.io/zone']"}
            - name: KLAMM_CLUSTER_SECRET
              valueFrom:
                secretKeyRef: {name: {{ include "klamm.secretName" . | quote }}, key: cluster-secret}
            {{- if .Values.auth.enabled }}
            - name: KLAMM_INITIAL_USER_PASSWORD
              valueFrom:
                secretKeyRef: {name: {{ include "klamm.secretName" . | quote }}, key: admin-password}
            {{- end }}
            {{- if and .Values.tiering.enabled .Values.tiering.existingSecret }}
            - name: KLAMM_REMOTE_S3_ACCESS_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.tiering.existingSecret }}, key: access-key}
            - name: KLAMM_REMOTE_S3_SECRET_KEY
              valueFrom:
                secretKeyRef: {name: {{ quote .Values.tiering.existingSecret }}, key: secret-key}
            {{- end }}
            # The broker passes over these. They are for kubectl exec.
            - {name: KLAMM_BROKERS, value: "{{ include "klamm.brokerHost" (list . "$(POD_INDEX)") }}:9092"}
            {{- include "klamm.clientEnv" . | indent 12 }}
            {{- range .Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: kafka, containerPort: 9092}
            - {name: peer, containerPort: 9093}
            - {name: console, containerPort: 8092}
            {{- if .Values.external.enabled }}
            - {name: external, containerPort: 9094}
            {{- end }}
            {{- if .Values.registry.enabled }}
            - {name: registry, containerPort: 8081}
            {{- end }}
          # This one answers during recovery and without a quorum, neither of which a restart would help.
          livenessProbe:
            httpGet: {path: /healthz, port: console}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          # This one waits for the broker's replicas to be in sync, and so paces a rollout.
          readinessProbe:
            httpGet: {path: /readyz, port: console}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 3
          resources:
            requests: {cpu: {{ quote .Values.resources.cpu }}, memory: {{ .Values.resources.memory }}}
            limits: {memory: {{ .Values.resources.memory }}}
          # A mount with subPath would never see a renewed certificate.
          volumeMounts:
            - {name: data, mountPath: /var/lib/kafka/data}
            - {name: config, mountPath: /etc/klamm/config, readOnly: true}
            {{- if .Values.tls.enabled }}
            - {name: tls, mountPath: /etc/klamm/tls, readOnly: true}
            {{- end }}
            {{- range $i, $secret := .Values.extraSecrets }}
            - {name: secret-{{ $i }}, mountPath: /etc/klamm/secrets/{{ $secret }}, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ quote $name }}}
        {{- /* The mode 288 is 0440, for fsGroup. */}}
        {{- if .Values.tls.enabled }}
        - name: tls
          secret: {secretName: {{ quote .Values.tls.existingSecret }}, defaultMode: 288}
        {{- end }}
        {{- range $i, $secret := .Values.extraSecrets }}
        - name: secret-{{ $i }}
          secret: {secretName: {{ quote $secret }}, defaultMode: 288}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
