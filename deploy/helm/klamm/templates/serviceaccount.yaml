# It has no rights in Kubernetes. A cloud's role for the bucket can be tied to it.
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "klamm.metadata" (dict "root" . "annotations" .Values.serviceAccountAnnotations) | nindent 2 }}
automountServiceAccountToken: false
