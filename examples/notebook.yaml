# One GPU of any model. In the demo, this namespace has used its whole quota.
apiVersion: v1
kind: Pod
metadata:
  name: notebook
  namespace: students
spec:
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists}
  containers:
    - name: main
      image: pytorch/pytorch
      resources:
        limits: {nvidia.com/gpu: 1, cpu: 4, memory: 16Gi}
