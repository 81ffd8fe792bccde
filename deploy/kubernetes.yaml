# Three replicas of napbox behind one Service, which run sandboxes in their own namespace. See docs/backends.md.
# The Secret `napbox` gives NAPBOX_TOKEN, DATABASE_URL, STORAGE_URL, SECRET_KEY and the bucket's AWS_ variables.
apiVersion: v1
kind: ServiceAccount
metadata: {name: napbox}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: napbox}
rules:
  - {apiGroups: [""], resources: [pods, persistentvolumeclaims], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [""], resources: [pods/attach, pods/exec], verbs: [create, get]}
  - {apiGroups: [""], resources: [events], verbs: [list]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create, get, list, patch, delete]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [create, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: napbox}
subjects: [{kind: ServiceAccount, name: napbox}]
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: napbox}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: napbox}
data:
  napbox.toml: |
    [cluster]
    database_url = "${DATABASE_URL}"
    storage_url = "${STORAGE_URL}"
    secret_key = "${SECRET_KEY}"
    # Where pods have IPv6 first, put the address in brackets, and listen on [::] below and in `--http`.
    advertise_url = "http://${POD_IP}:8000"
    [sandbox]
    backend = "kubernetes"
    memory = "2GiB"
    # How long the awake workspaces of a dead replica wait.
    lease = "15s"
    [http]
    allowed_hosts = ["napbox", "*.svc", "*.svc.cluster.local"]
    shutdown_timeout = "20s"
    links_address = "0.0.0.0:8001"
    # For browsers, give the names of your Ingress here and below.
    links_url = "http://napbox:8001"
    [companion]
    public_url = "http://napbox:8000"
---
apiVersion: v1
kind: Service
metadata: {name: napbox}
spec:
  selector: {app: napbox}
  ports: [{name: http, port: 8000}, {name: links, port: 8001}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: napbox}
spec:
  replicas: 3
  strategy: {rollingUpdate: {maxUnavailable: 0, maxSurge: 1}}
  selector: {matchLabels: {app: napbox}}
  template:
    metadata: {labels: {app: napbox}}
    spec:
      serviceAccountName: napbox
      # `shutdown_timeout` for its own calls, again for those that it passes on, and the rest for sandboxes and files.
      terminationGracePeriodSeconds: 90
      # A Service named napbox would otherwise set variables that start with NAPBOX_.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: napbox
          image: napbox
          imagePullPolicy: IfNotPresent
          envFrom: [{secretRef: {name: napbox}}]
          env:
            - {name: NAPBOX_CONFIG, value: /etc/napbox/napbox.toml}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          ports: [{name: http, containerPort: 8000}, {name: links, containerPort: 8001}]
          readinessProbe:
            httpGet: {path: /readyz, port: http, httpHeaders: &host [{name: Host, value: localhost}]}
            periodSeconds: 2
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http, httpHeaders: *host}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: cache, mountPath: /state}
            - {name: config, mountPath: /etc/napbox, readOnly: true}
      volumes:
        - {name: cache, emptyDir: {}}
        - {name: config, configMap: {name: napbox}}
