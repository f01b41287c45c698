# The Collectors that feed the stage from Kafka. Also uncomment the lines marked `kafka:` in the other two files.
# They listen on no port, so they have no probe: one that is stuck holds up the pulse, and AgentRunStageHolding fires.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: otel-deadline-consumer
spec:
  replicas: 2
  selector:
    matchLabels: &labels {app.kubernetes.io/name: otel-deadline, app.kubernetes.io/component: consumer}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: consumer
          image: otel/opentelemetry-collector-contrib:0.165.0
          args: [--config=/etc/otelcol/consumer.yaml]
          env:
            - {name: OTEL_DEADLINE_KAFKA_BROKER, value: "kafka:9092"} # yours
            - {name: OTEL_DEADLINE_STAGE_URL, value: "http://otel-deadline:4318"}
            - name: OTEL_DEADLINE_WRITE_TOKEN
              valueFrom: {secretKeyRef: {name: otel-deadline, key: write-token}}
            - {name: GOMEMLIMIT, value: 400MiB}
          resources:
            requests: {cpu: 250m, memory: 256Mi}
            limits: {memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/otelcol}
      volumes:
        - name: config
          configMap: {name: otel-deadline}
