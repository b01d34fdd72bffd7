# Training on two nodes, with 4 GPUs on each.
apiVersion: batch/v1
kind: Job
metadata:
  name: train
  namespace: vision
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    spec:
      restartPolicy: Never
      nodeSelector:
        nvidia.com/gpu.product: NVIDIA-A100-SXM4-80GB
      tolerations:
        - {key: nvidia.com/gpu, operator: Exists}
      containers:
        - name: main
          image: pytorch/pytorch
          command: [python, train.py]
          resources:
            limits: {nvidia.com/gpu: 4, cpu: 16, memory: 128Gi}
