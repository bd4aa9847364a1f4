# The image of Ray's nodes and of the MLflow server. From the repository's root:
#   docker build -f cluster/Dockerfile -t graphter .
FROM python:3.14-slim

# Triton compiles its launchers with gcc. KubeRay's probes use wget, and the cluster launcher rsync and ssh.
RUN apt-get update \
    && apt-get install -y --no-install-recommends gcc libc6-dev openssh-client rsync wget \
    && rm -rf /var/lib/apt/lists/*

# PyPI's torch brings the CUDA libraries with it. The driver comes from the host.
ARG TORCH="torch>=2.11"
RUN pip install --no-cache-dir "$TORCH"
COPY pyproject.toml README.md LICENSE /src/
COPY graphter /src/graphter
COPY sweeps /src/sweeps
RUN pip install --no-cache-dir "/src[server]" && rm -r /src
COPY cluster/mlflow/serve.sh /usr/local/bin/serve-mlflow
COPY cluster/kuberay/sweep.sh /usr/local/bin/sweep-job

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# Without this file, Ray's head asks the clouds' metadata addresses where it runs.
RUN echo '{}' > ray_bootstrap_config.yaml
# Ray's launcher mounts its files under /root unless the image names a HOME. GKE puts the driver in /usr/local/nvidia.
ENV HOME=/home/ray \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    RAY_AUTH_MODE=token \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=off \
    MLFLOW_DISABLE_TELEMETRY=true \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
