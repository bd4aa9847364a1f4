# One sweep on a cluster of its own, for KubeRay 1.6 or newer. The secret `graphter-env` holds the AWS_* and
# MLFLOW_TRACKING_* variables.
apiVersion: ray.io/v1
kind: RayJob
metadata: {name: graphter-sweep}
spec:
  entrypoint: >-
    sweep-job modelnet40 data.source=s3://my-bucket/modelnet40
    resources.gpus_per_worker=1 resources.concurrent_trials=8 --storage s3://my-bucket/sweeps
  backoffLimit: 20 # when the head is preempted, a new cluster runs the same command, which continues the sweep
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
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
        replicas: 0 # no GPU is started until the sweep's settings have been accepted
        minReplicas: 0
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
