# Every replica may schedule: each tick is enqueued once, however many try.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: consumer
spec:
  replicas: 3
  selector:
    matchLabels:
      app: consumer
  template:
    metadata:
      labels:
        app: consumer
    spec:
      # Five seconds more than --shutdown-timeout, in which unfinished tasks are handed back.
      terminationGracePeriodSeconds: 60
      containers:
        - name: consumer
          image: demo-consumer
          args: [run, --workers, "4", --shutdown-timeout, "55", --metrics, ":9100"]
          ports:
            - name: metrics
              containerPort: 9100
          livenessProbe:
            httpGet: { path: /healthz, port: metrics }
          readinessProbe:
            httpGet: { path: /readyz, port: metrics }
          env:
            - name: HUEY_ENGINE
              valueFrom:
                secretKeyRef:
                  name: consumer
                  key: engine
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
