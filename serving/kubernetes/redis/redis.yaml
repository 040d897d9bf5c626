apiVersion: v1
kind: Service
metadata:
  name: seqrank-redis
spec:
  selector: {app.kubernetes.io/name: seqrank-redis}
  ports:
    - {name: redis, port: 6379}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: seqrank-redis
spec:
  serviceName: seqrank-redis
  selector:
    matchLabels: {app.kubernetes.io/name: seqrank-redis}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: seqrank-redis
        # KFP's pods are outside Kubeflow's mesh, whose policy would turn them away.
        sidecar.istio.io/inject: "false"
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 999
        fsGroup: 999
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: redis
          image: redis:7.4-bookworm
          # The journal of live events is in here, so nothing may be evicted or acknowledged unwritten.
          args:
            - redis-server
            - --appendonly
            - "yes"
            - --appendfsync
            - always
            - --maxmemory-policy
            - noeviction
            - --maxmemory
            - 2gb
            - --requirepass
            - $(REDISCLI_AUTH)
          env:
            - name: REDISCLI_AUTH
              valueFrom:
                secretKeyRef: {name: seqrank-redis, key: SEQRANK_REDIS_PASSWORD}
          ports:
            - {name: redis, containerPort: 6379}
          resources:
            requests: {cpu: 250m, memory: 4Gi}
            limits: {memory: 4Gi} # twice maxmemory, for the fork that rewrites its file
          readinessProbe:
            exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}
            timeoutSeconds: 3
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
