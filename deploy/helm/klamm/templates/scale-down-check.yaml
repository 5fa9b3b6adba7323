{{- /*
An upgrade is checked only if it drops pods, so that one which mends a broken cluster, or changes its logins, needs no answer from it.
A rollback runs the hooks that were rendered with its revision, which cannot know how many pods there will be by then.
*/ -}}
{{- $running := lookup "apps/v1" "StatefulSet" .Release.Namespace (include "klamm.name" .) | dig "spec" "replicas" 0 -}}
{{- $checksUpgrade := or .Values.alwaysCheckScaleDown (gt (int $running) (int .Values.replicas)) -}}
{{- $annotations := dict
  "helm.sh/hook" ($checksUpgrade | ternary "pre-upgrade,pre-rollback" "pre-rollback")
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded"
  "helm.sh/hook-output-log-policy" "hook-failed"
-}}
apiVersion: batch/v1
kind: Job
metadata: {{- include "klamm.metadata" (dict "root" . "suffix" "-scale-down" "annotations" $annotations) | nindent 2 }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  template:
    metadata:
      labels: {{- include "klamm.releaseLabels" . | nindent 8 }}
        app.kubernetes.io/component: scale-down
    spec:
      {{- include "klamm.pod" . | nindent 6 }}
      restartPolicy: Never
      containers:
        - name: check
          {{- include "klamm.container" . | nindent 10 }}
          args: [cluster, drained, --from={{ .Values.replicas }}, --wait=30s]
          env:
            - {name: KLAMM_BROKERS, value: "{{ include "klamm.host" . }}:9092"}
            {{- include "klamm.clientEnv" . | indent 12 }}
          resources:
            requests: {cpu: 50m, memory: 256Mi}
            limits: {memory: 256Mi}
      {{- if .Values.tls.enabled }}
          volumeMounts:
            - {name: tls, mountPath: /etc/klamm/tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: {{ quote .Values.tls.existingSecret }}
            items: [{key: ca.crt, path: ca.crt}]
      {{- end }}
