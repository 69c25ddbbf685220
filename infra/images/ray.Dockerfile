# CPU: docker build -f infra/images/ray.Dockerfile -t cvd-ray .
# GPU: docker build -f infra/images/ray.Dockerfile -t cvd-ray-gpu --build-arg TENSORFLOW='tensorflow[and-cuda]' .
FROM python:3.11-slim-bookworm
ARG TENSORFLOW=tensorflow

# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

WORKDIR /opt/cvd
COPY pyproject.toml constraints.txt ./
RUN pip install --no-cache-dir --constraint constraints.txt pip \
    && pip install --no-cache-dir --constraint constraints.txt --group ray "$TENSORFLOW"
COPY . .
RUN pip install --no-cache-dir --no-deps .

# Without these variables and that file, `ray start` reports usage and probes cloud metadata.
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL="" OPENVINO_TELEMETRY_OPTOUT=1
# GKE mounts the GPU's driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=$PATH:/usr/local/nvidia/bin
RUN useradd --create-home --uid 1000 ray && echo '{}' > /home/ray/ray_bootstrap_config.yaml
USER 1000
WORKDIR /home/ray
