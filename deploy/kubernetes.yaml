# Three or more replicas that share a PostgreSQL ledger. Create the Secret `relay` and set the image first: docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: relay
data:
  relay.yaml: |
    upstreams:
      main:
        base_url: https://api.openai.com/v1
        api_key: ${OPENAI_API_KEY}
        include_usage: true
    clients:
      app: ${RELAY_CLIENT_KEY}
    admin_key: ${RELAY_ADMIN_KEY}
    ledger: ${RELAY_LEDGER}
    limits:  # to fit the container's memory limit
      max_open_requests: 2048
      max_held_bytes: 268435456
    drain_timeout: 25
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: relay
  labels: {app.kubernetes.io/name: relay}
spec:
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels: {app.kubernetes.io/name: relay}
  template:
    metadata:
      labels: {app.kubernetes.io/name: relay}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8787"
    spec:
      terminationGracePeriodSeconds: 40  # preStop, drain_timeout, then up to 6 s to write the last rows
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: relay}
      containers:
        - name: relay
          image: registry.example/relay:0.2.0
          args: [--config, /etc/relay/relay.yaml]
          ports:
            - {name: http, containerPort: 8787}
          env:
            - name: OPENAI_API_KEY
              valueFrom:
                secretKeyRef: {name: relay, key: openai-api-key}
            - name: RELAY_CLIENT_KEY
              valueFrom:
                secretKeyRef: {name: relay, key: client-key}
            - name: RELAY_ADMIN_KEY
              valueFrom:
                secretKeyRef: {name: relay, key: admin-key}
            - name: RELAY_LEDGER
              valueFrom:
                secretKeyRef: {name: relay, key: ledger-url}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:  # patient, since a restart cuts every open stream
            httpGet: {path: /healthz, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:  # after SIGTERM the relay refuses new requests, so the Service must stop sending them first
              exec:
                command: [sleep, "5"]
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/relay, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: tmp
          emptyDir: {}
        - name: config
          configMap: {name: relay}
---
apiVersion: v1
kind: Service
metadata:
  name: relay
  labels: {app.kubernetes.io/name: relay}
spec:
  selector: {app.kubernetes.io/name: relay}
  ports:
    - {name: http, port: 8787, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: relay
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: relay}
  minReplicas: 3
  maxReplicas: 20
  metrics:  # CPU follows tokens a second, which a count of requests does not. A worker is full at one core
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: 500m}
  behavior:
    scaleDown:  # slowly, since a pod that stops cuts the streams that outlast drain_timeout
      stabilizationWindowSeconds: 900
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: relay
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: relay}
