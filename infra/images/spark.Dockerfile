# docker build -f infra/images/spark.Dockerfile -t cvd-spark .
# Spark's own image has too old a Python, so only its Kubernetes entry point is taken from it.
FROM apache/spark:4.3.0 AS upstream

FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install -y --no-install-recommends openjdk-17-jre-headless libnss-wrapper procps tini \
    && rm -rf /var/lib/apt/lists/*
COPY --from=upstream /opt/entrypoint.sh /opt/entrypoint.sh

WORKDIR /opt/cvd
COPY pyproject.toml constraints.txt ./
RUN pip install --no-cache-dir --constraint constraints.txt pip \
    && pip install --no-cache-dir --constraint constraints.txt --group spark
COPY . .
RUN pip install --no-cache-dir --no-deps .

ENV SPARK_HOME=/usr/local/lib/python3.11/site-packages/pyspark
RUN useradd --create-home --uid 185 spark
USER 185
WORKDIR /home/spark
ENTRYPOINT ["/opt/entrypoint.sh"]
