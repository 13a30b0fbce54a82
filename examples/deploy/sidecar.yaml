# Pillion as a sidecar that makes your own HTTP agent manageable. See README.md beside this file.
# This manifest has not been applied to a cluster.
apiVersion: v1
kind: ConfigMap
metadata:
  name: support-pillion
data:
  pillion.yaml: |
    agent: support
    bridges:
      - name: support
        type: http_agent
        config:
          url: http://127.0.0.1:8000/invoke
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: support
spec:
  replicas: 1
  selector:
    matchLabels: {app: support}
  template:
    metadata:
      labels: {app: support}
    spec:
      automountServiceAccountToken: false
      # Longer than Pillion's drain, which takes 25 s at most.
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      # An init container that restarts (Kubernetes 1.29) starts before the others and is stopped
      # after them. So the agent is there for all the work that Pillion accepts.
      initContainers:
        - name: agent
          image: your-agent:latest
          restartPolicy: Always
          # The agent should listen on 127.0.0.1 alone, so that all work passes Pillion. The
          # kubelet's own probes cannot reach it there.
          startupProbe:
            exec:
              command: [python, -c, "import socket; socket.create_connection(('127.0.0.1', 8000))"]
            periodSeconds: 1
            failureThreshold: 120
      containers:
        - name: pillion
          image: pillion:latest
          imagePullPolicy: IfNotPresent
          args:
            - --mode=reactive
            - --serve-mcp=https://0.0.0.0:8443
            - --serve-cert=/etc/pillion/tls/tls.crt
            - --serve-key=/etc/pillion/tls/tls.key
            - --serve-client-ca=/etc/pillion/tls/ca.crt
          env:
            - {name: PILLION_CONFIG, value: /etc/pillion/config/pillion.yaml}
            - {name: AGENT_METRICS_ADDR, value: "0.0.0.0:9090"}
            - {name: AGENT_POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
            - {name: AGENT_POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: AGENT_POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            - {name: AGENT_NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
          ports:
            - {name: management, containerPort: 8443}
            - {name: metrics, containerPort: 9090}
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 2
          resources:
            requests: {cpu: 50m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            # Whole folders: a file mounted with subPath is never renewed.
            - {name: config, mountPath: /etc/pillion/config, readOnly: true}
            - {name: tls, mountPath: /etc/pillion/tls, readOnly: true}
      volumes:
        - name: config
          configMap: {name: support-pillion}
        - name: tls
          secret: {secretName: support-tls, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: support
spec:
  selector: {app: support}
  ports:
    - {name: management, port: 8443, targetPort: management}
