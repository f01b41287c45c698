# A Collector for the agents to send to, if you have none. docs/scaling.md makes the Secret and the ConfigMap.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: otel-deadline-collector
spec:
  replicas: 1 # the stage's pulse can vouch for one queue only; agents spool while it restarts
  serviceName: otel-deadline-collector
  selector:
    matchLabels: &labels {app.kubernetes.io/name: otel-deadline, app.kubernetes.io/component: collector}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: collector
          image: otel/opentelemetry-collector-contrib:0.165.0
          args:
            - --config=/etc/otelcol/otel-deadline.yaml
            # kafka: - --config=/etc/otelcol/edge.yaml
            - --config=/etc/otelcol/base.yaml
          env:
            - {name: OTEL_DEADLINE_TRACE_BACKEND_URL, value: "http://jaeger:4318"} # yours
            # kafka: - {name: OTEL_DEADLINE_KAFKA_BROKER, value: "kafka:9092"} # yours
            - {name: OTEL_DEADLINE_STAGE_URL, value: "http://otel-deadline:4318"}
            - name: OTEL_DEADLINE_WRITE_TOKEN
              valueFrom: {secretKeyRef: {name: otel-deadline, key: write-token}}
            - {name: OTLP_GRPC_ADDRESS, value: "0.0.0.0:4317"}
            - {name: OTLP_HTTP_ADDRESS, value: "0.0.0.0:4318"}
            - {name: OTEL_DEADLINE_RETURN_ADDRESS, value: "0.0.0.0:4419"}
            - {name: OTEL_DEADLINE_METRICS_ADDRESS, value: "0.0.0.0:8889"}
            - {name: OTEL_DEADLINE_QUEUE_DIRECTORY, value: /queue}
            - {name: GOMEMLIMIT, value: 800MiB}
          ports:
            - {name: grpc, containerPort: 4317}
            - {name: http, containerPort: 4318}
            - {name: return, containerPort: 4419}
            - {name: metrics, containerPort: 8889}
          readinessProbe:
            tcpSocket: {port: http}
            periodSeconds: 2
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/otelcol}
            - {name: queue, mountPath: /queue}
      volumes:
        - name: config
          configMap: {name: otel-deadline}
  volumeClaimTemplates:
    - metadata: {name: queue}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 5Gi} # two queues of 1 GiB, and room to compact them
---
apiVersion: v1
kind: Service
metadata:
  name: otel-deadline-collector
spec:
  selector: {app.kubernetes.io/name: otel-deadline, app.kubernetes.io/component: collector}
  ports:
    - {name: grpc, port: 4317, targetPort: grpc}
    - {name: http, port: 4318, targetPort: http}
    - {name: return, port: 4419, targetPort: return}
    - {name: metrics, port: 8889, targetPort: metrics}
---
# The return port has no authentication, so only the stage may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: otel-deadline-collector
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: otel-deadline, app.kubernetes.io/component: collector}
  ingress:
    - ports: [{port: grpc}, {port: http}, {port: metrics}]
    - ports: [{port: return}]
      from:
        - podSelector:
            matchLabels: {app.kubernetes.io/name: otel-deadline, app.kubernetes.io/component: stage}
