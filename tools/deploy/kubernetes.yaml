# Replicas of `rlx serve`, a GPU each. They need the image of Dockerfile, a volume claim
# `rlx-models` that holds model.rlx, and a key:
#     kubectl create secret generic rlx --from-literal=key="$(openssl rand -hex 32)"
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rlx
spec:
  replicas: 2
  selector:
    matchLabels: {app: rlx}
  template:
    metadata:
      labels: {app: rlx}
    spec:
      # Longer than the longest answer.
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      containers:
        - name: rlx
          image: rlx:latest
          imagePullPolicy: IfNotPresent
          args: [serve, /models/model.rlx, --host, 0.0.0.0, --device, cuda, --api-key-file, /secrets/key]
          ports:
            - {name: http, containerPort: 8080}
          resources:
            limits: {nvidia.com/gpu: 1}
          volumeMounts:
            - {name: models, mountPath: /models, readOnly: true}
            - {name: key, mountPath: /secrets, readOnly: true}
            # The image's CUDA_CACHE_PATH, for GPUs and drivers that must compile the PTX.
            - {name: cuda-cache, mountPath: /var/cache/cuda}
          # The port opens once the model has loaded.
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            failureThreshold: 150
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
          # Not /health, which fails while the server drains.
          livenessProbe:
            tcpSocket: {port: http}
          lifecycle:
            # Lets the Service stop sending requests before SIGTERM rejects them.
            preStop:
              exec: {command: [sleep, "5"]}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: rlx-models, readOnly: true}
        - name: key
          secret: {secretName: rlx}
        # It lasts as long as the pod. A volume claim would also serve new pods.
        - name: cuda-cache
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: rlx
spec:
  selector: {app: rlx}
  ports:
    - {name: http, port: 80, targetPort: http}
