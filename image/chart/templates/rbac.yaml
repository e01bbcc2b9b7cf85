{{- $name := include "svclb.name" . }}
{{- $flags := .Values.flags | default dict }}
{{- $leaseNamespace := get $flags "lease-namespace" | default .Release.Namespace }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "svclb.metadata" . | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
rules:
  - apiGroups: ['']
    resources: [services, nodes]
    verbs: [list, watch]
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [list, watch]
  - apiGroups: ['']
    resources: [services/status]
    verbs: [patch]
  - apiGroups: ['']
    resources: [events]
    verbs: [create]
  {{- /* YAML reads a bare off as false. */}}
  {{- if not (has (get $flags "network-policy" | toString) (list "off" "false")) }}
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: ['']
    resources: [pods, namespaces]
    verbs: [list, watch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    {{- include "svclb.metadata" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ $name }}
  namespace: {{ quote $leaseNamespace }}
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ $name }}
  namespace: {{ quote $leaseNamespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    {{- include "svclb.metadata" . | nindent 4 }}
