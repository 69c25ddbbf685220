# Scores a study on a Ray cluster that lasts as long as the job. For the other Ray stages, name
# train.py or explain.py. Set the image, the study's address and the service account.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: cvd-score
spec:
  entrypoint: python /opt/cvd/jobs/score.py s3://my-study/study.toml
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  # A new attempt resumes from the feature store or the last checkpoint.
  backoffLimit: 2
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          serviceAccountName: cvd
          containers:
            - name: ray-head
              image: cvd-ray:0.3.0
              resources:
                requests: {cpu: "2", memory: 8Gi}
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: workers
        replicas: 4
        minReplicas: 4
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: cvd
            containers:
              # For GPUs, use cvd-ray-gpu and add `nvidia.com/gpu: 1` to the limits.
              - name: ray-worker
                image: cvd-ray:0.3.0
                resources:
                  requests: {cpu: "8", memory: 24Gi}
                  limits: {cpu: "8", memory: 24Gi}
