# A standing cluster, for KubeRay 1.6 or newer. The secret `graphter-env` holds the AWS_* and
# MLFLOW_TRACKING_* variables.
apiVersion: ray.io/v1
kind: RayCluster
metadata: {name: graphter}
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  enableInTreeAutoscaling: true
  autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
  headGroupSpec:
    rayStartParams: {num-cpus: "0"} # it runs the driver, and no trial
    template:
      spec:
        restartPolicy: Never
        containers:
          - name: head
            image: graphter # push it, and give its full name here and below
            envFrom: [{secretRef: {name: graphter-env}}]
            resources:
              requests: {cpu: "2", memory: 16Gi}
              limits: {cpu: "4", memory: 16Gi}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 1
      minReplicas: 1
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          restartPolicy: Never
          tolerations: [{key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}]
          containers:
            - name: worker
              image: graphter
              envFrom: [{secretRef: {name: graphter-env}}]
              resources:
                requests: {cpu: "6", memory: 24Gi, nvidia.com/gpu: 1}
                limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: 1}
