# Replicas of the stage on your PostgreSQL. docs/scaling.md makes the Secret that this names.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: otel-deadline
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: &labels {app.kubernetes.io/name: otel-deadline, app.kubernetes.io/component: stage}
  template:
    metadata:
      labels: *labels
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would begin with OTEL_DEADLINE_, like the stage's options
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector: {matchLabels: *labels}
      containers:
        - name: stage
          image: registry.example.com/otel-deadline:latest # yours, built from processor/Dockerfile
          env:
            - name: OTEL_DEADLINE_DB
              valueFrom: {secretKeyRef: {name: otel-deadline, key: db}}
            - name: OTEL_DEADLINE_WRITE_TOKEN
              valueFrom: {secretKeyRef: {name: otel-deadline, key: write-token}}
            - name: OTEL_DEADLINE_READ_TOKEN
              valueFrom: {secretKeyRef: {name: otel-deadline, key: read-token}}
            - {name: OTEL_DEADLINE_EXPORT, value: "http://otel-deadline-collector:4419"}
            # kafka: - {name: OTEL_DEADLINE_LATENESS, value: 9s} # 5 s, and one for each partition
          ports:
            - {name: http, containerPort: 4318}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe: # passes while the database is down, which a restart would not mend
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            preStop:
              sleep: {seconds: 5} # until the Service has stopped sending to it
          resources:
            requests: {cpu: 500m, memory: 512Mi} # a replica can use little more than one core
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
---
apiVersion: v1
kind: Service
metadata:
  name: otel-deadline
spec:
  selector: {app.kubernetes.io/name: otel-deadline, app.kubernetes.io/component: stage}
  ports:
    - {name: http, port: 4318, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: otel-deadline
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: otel-deadline, app.kubernetes.io/component: stage}
