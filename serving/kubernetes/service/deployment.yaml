# It names no model and no replica count: the registry's pointer decides one, and the autoscaler the other.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: seqrank
  labels: {app.kubernetes.io/name: seqrank}
spec:
  revisionHistoryLimit: 5
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 25%}
  selector:
    matchLabels: {app.kubernetes.io/name: seqrank}
  template:
    metadata:
      labels: {app.kubernetes.io/name: seqrank}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "3000"
    spec:
      serviceAccountName: seqrank
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: seqrank}
      containers:
        - name: service
          image: seqrank-serving:0.1.0
          args: [serve, --host, 0.0.0.0, --port, "3000"]
          ports:
            - {name: http, containerPort: 3000}
          env:
            - {name: SEQRANK_WORKDIR, value: "s3://bucket/workspace"}
            - {name: SEQRANK_WORKERS, value: "1"}
          envFrom:
            - secretRef: {name: seqrank-storage, optional: true}
            - secretRef: {name: seqrank-redis, optional: true}
            - secretRef: {name: seqrank-keys}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            # No CPU limit: throttling would show up in the slowest requests.
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 3
            timeoutSeconds: 3
          lifecycle:
            # Requests keep arriving until every node has heard that the pod is going.
            preStop:
              exec: {command: [sleep, "10"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: scratch
          emptyDir: {}
