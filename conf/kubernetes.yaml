# Three replicas behind one Service. Set the metastores and the image, and create the Secret
# metafront-admin first: see docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: metafront
data:
  metafront.toml: |
    [upstream]
    uris = ["thrift://hms1:9083", "thrift://hms2:9083"]
    # Both limits apply per member and per replica.
    max_connections = 60
    max_heavy_calls = 3

    [cache]
    size = "2GiB"

    [log]
    format = "json"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: metafront
spec:
  replicas: 3
  # A new replica has a cold cache, so this delay spreads the load on the metastores.
  minReadySeconds: 30
  strategy:
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: 0
  selector:
    matchLabels:
      app.kubernetes.io/name: metafront
  template:
    metadata:
      labels:
        app.kubernetes.io/name: metafront
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9084"
    spec:
      automountServiceAccountToken: false
      # Service link variables would start with METAFRONT_, as the proxy's settings do.
      enableServiceLinks: false
      # 5 s for preStop, 25 s for the calls in flight, and 3 s for the audit log.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: metafront
      containers:
        - name: metafront
          image: metafront:0.1.0
          args: [serve, --config, /etc/metafront/metafront.toml]
          env:
            - name: METAFRONT_ADMIN_TOKEN
              valueFrom:
                secretKeyRef:
                  name: metafront-admin
                  key: token
          ports:
            - name: thrift
              containerPort: 9083
            - name: admin
              containerPort: 9084
          readinessProbe:
            httpGet:
              path: /readyz
              port: admin
            periodSeconds: 2
            timeoutSeconds: 2
          # This is not /readyz, because a restart would not recover a metastore and would lose the
          # cache.
          livenessProbe:
            httpGet:
              path: /healthz
              port: admin
            timeoutSeconds: 5
          lifecycle:
            # The listener closes at SIGTERM, so the nodes must stop routing to it first.
            preStop:
              exec:
                command: [sleep, "5"]
          resources:
            requests:
              cpu: "1"
              memory: 4Gi
            limits:
              memory: 4Gi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - name: settings
              mountPath: /etc/metafront
              readOnly: true
            - name: kerberos-replay-cache
              mountPath: /var/tmp
      volumes:
        - name: settings
          configMap:
            name: metafront
        - name: kerberos-replay-cache
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: metafront
spec:
  selector:
    app.kubernetes.io/name: metafront
  # Without a notification log, a write is immediately visible only on the replica that forwarded
  # it.
  sessionAffinity: ClientIP
  ports:
    - name: thrift
      port: 9083
      targetPort: thrift
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: metafront
spec:
  maxUnavailable: 1
  # While the metastores are unavailable no replica is ready, which must not block a node drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: metafront
