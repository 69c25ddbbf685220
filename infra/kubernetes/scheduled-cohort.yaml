# Refreshes a study's cohorts every Monday. Set the image, the study's address and the service account.
apiVersion: sparkoperator.k8s.io/v1beta2
kind: ScheduledSparkApplication
metadata:
  name: cvd-cohort
spec:
  schedule: "0 3 * * 1"
  concurrencyPolicy: Forbid
  successfulRunHistoryLimit: 3
  failedRunHistoryLimit: 3
  template:
    type: Python
    pythonVersion: "3"
    mode: cluster
    image: cvd-spark:0.3.0
    sparkVersion: "4.3.0"
    mainApplicationFile: local:///opt/cvd/jobs/cohort.py
    arguments:
      - s3://my-study/study.toml
    sparkConf:
      spark.ui.enabled: "false"
      spark.authenticate: "true"
    restartPolicy:
      type: Never
    # Files are parsed by Arrow, outside the JVM, so the overhead is as large as the heap.
    driver:
      cores: 2
      memory: 4g
      memoryOverhead: 4g
      serviceAccount: cvd
    executor:
      instances: 2
      cores: 2
      memory: 3g
      memoryOverhead: 3g
      serviceAccount: cvd
