# kubectl apply -f image/svclb.yaml: see docs/install.md. The chart's defaults give the same objects.

# A namespace of its own, so that the right to write Leases does not reach the control plane's.
apiVersion: v1
kind: Namespace
metadata:
  name: svclb-system
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: svclb
  namespace: svclb-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: svclb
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
  # With SVCLB_NETWORK_POLICY=off, these two rules can go.
  - apiGroups: [networking.k8s.io]
    resources: [networkpolicies]
    verbs: [list, watch]
  - apiGroups: ['']
    resources: [pods, namespaces]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: svclb
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: svclb
subjects:
  - kind: ServiceAccount
    name: svclb
    namespace: svclb-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: svclb
  namespace: svclb-system
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [list, watch, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: svclb
  namespace: svclb-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: svclb
subjects:
  - kind: ServiceAccount
    name: svclb
    namespace: svclb-system
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: svclb
  namespace: svclb-system
  labels:
    app.kubernetes.io/name: svclb
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: svclb
  # The new pod is ready before the old one is stopped, and is then handed its sockets.
  updateStrategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: svclb
    spec:
      serviceAccountName: svclb
      priorityClassName: system-node-critical
      hostNetwork: true
      # The node's resolver: cluster DNS may itself be waiting for svclb.
      dnsPolicy: Default
      # Or a Service named svclb would set SVCLB_* variables, which are flags.
      enableServiceLinks: false
      # --drain-timeout, which is 25s, and 10s to remove the hooks.
      terminationGracePeriodSeconds: 35
      nodeSelector:
        kubernetes.io/os: linux
      tolerations:
        - { key: CriticalAddonsOnly, operator: Exists }
        - { key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule }
        - { key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule }
      containers:
        # No `ports`: they would keep the old and the new pod from sharing the node.
        - name: svclb
          image: localhost/svclb:0.2.0
          imagePullPolicy: IfNotPresent
          env:
            - name: SVCLB_NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
            - name: SVCLB_PROBE_DIR
              value: /run/svclb
            - name: SVCLB_STATE_DIR
              value: /run/svclb-state
            # svclb reaches the API through the `kubernetes` Service, so it waits for kube-proxy.
            # To go direct, set KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT here.
          # Files, because during an update an HTTP probe could reach the other pod.
          readinessProbe:
            exec:
              command: [test, -e, /run/svclb/ready]
            periodSeconds: 5
            timeoutSeconds: 5
          # svclb puts the file back every 2s for as long as its relay thread answers.
          livenessProbe:
            exec:
              command: [rm, /run/svclb/alive]
            initialDelaySeconds: 15
            periodSeconds: 15
            timeoutSeconds: 10
            failureThreshold: 4
          # From the figures at rest in docs/performance.md.
          # No limits: throttling or killing svclb would hit every Service on the node.
          resources:
            requests:
              cpu: 10m
              memory: 110Mi
          securityContext:
            # A container that is not root gets none of the capabilities below.
            runAsUser: 0
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
            # The default type can neither write the state folder nor reach the other pod's socket.
            # Both pods get one level, where the runtime would give each its own.
            seLinuxOptions:
              type: spc_t
              level: s0
            capabilities:
              drop: [ALL]
              # With SVCLB_HOOKS=off, the last two and the xtables-lock volume can go.
              add:
                - NET_BIND_SERVICE # Ports below 1024.
                - NET_ADMIN # Hooks, and dials from a client's address.
                - NET_RAW # Hooks on the legacy iptables backend.
          volumeMounts:
            - name: probes
              mountPath: /run/svclb
            - name: state
              mountPath: /run/svclb-state
            - name: xtables-lock
              mountPath: /run/xtables.lock
      volumes:
        - name: probes
          emptyDir:
            medium: Memory
            sizeLimit: 1Mi
        # Where the old and the new pod meet. Under /run, so that a reboot empties it.
        - name: state
          hostPath:
            path: /run/svclb-state
            type: DirectoryOrCreate
        # The legacy backend loses rules unless all its writers on the node share this lock.
        - name: xtables-lock
          hostPath:
            path: /run/xtables.lock
            type: FileOrCreate
