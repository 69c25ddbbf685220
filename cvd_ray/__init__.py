"""Training, scoring and explanations on Ray."""

from cvd_ray.environment import prepare_environment

# Ray, TensorFlow and OpenVINO read their settings on import, in the driver and in every worker.
prepare_environment()
