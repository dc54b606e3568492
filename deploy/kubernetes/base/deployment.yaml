apiVersion: apps/v1
kind: Deployment
metadata:
  name: lanewise
spec:
  # The autoscaler owns the count of replicas.
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      # Service links would be variables that start with LANEWISE_, like the server's own flags.
      enableServiceLinks: false
      # This must be longer than the drain delay and the drain time together.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app.kubernetes.io/name: lanewise}
      containers:
        - name: server
          # An overlay names the registry.
          image: lanewise
          env:
            - {name: LANEWISE_METRICS_LISTEN, value: "0.0.0.0:9464"}
            - {name: LANEWISE_LOG_FORMAT, value: json}
            # The server goes on serving while it leaves the service, so it needs no preStop hook.
            - {name: LANEWISE_DRAIN_DELAY, value: "10"}
            - {name: LANEWISE_DRAIN_TIME, value: "15"}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: metrics, containerPort: 9464}
          # The limits set the thread count and the memory budgets. Equal requests in whole CPUs let
          # a node with the static CPU policy give the pod cores of its own.
          resources:
            requests: {cpu: "2", memory: 2Gi}
            limits: {cpu: "2", memory: 2Gi}
          # Nothing answers until every model is loaded, which may take five minutes.
          startupProbe:
            grpc: {port: 50051, service: liveness}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            grpc: {port: 50051, service: readiness}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            grpc: {port: 50051, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: lanewise-models, readOnly: true}
