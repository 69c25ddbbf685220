# Packs the Python environment for EMR Serverless 7, which brings its own Spark, into dist/cvd-emr.tar.gz:
# docker build -f infra/images/emr.Dockerfile --platform linux/amd64 --output dist .
FROM amazonlinux:2023 AS build
RUN dnf install -y python3.11

WORKDIR /opt/cvd
COPY . .
RUN python3.11 -m venv /opt/env \
    && /opt/env/bin/pip install --constraint constraints.txt pip \
    && /opt/env/bin/pip install --constraint constraints.txt --group spark venv-pack \
    && /opt/env/bin/pip uninstall -y pyspark py4j \
    && /opt/env/bin/pip install --no-deps . \
    && /opt/env/bin/venv-pack --prefix /opt/env --output /cvd-emr.tar.gz

FROM scratch
COPY --from=build /cvd-emr.tar.gz /
