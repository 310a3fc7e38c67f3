# Longloom for NVIDIA GPUs, and the image of configs/cluster/ray.yaml and kuberay.yaml:
#
#   docker build --tag longloom:0.1.0 .
#   docker run --rm --gpus all longloom:0.1.0 longloom doctor
#
# A devel image, because DeepSpeed compiles its operators on first use. Its CUDA must be the pinned torch's.
FROM nvidia/cuda:13.0.2-devel-ubuntu24.04

# Ray's cluster launcher needs ssh and rsync, and KubeRay's health probes need wget.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client python3-dev python3-venv rsync wget \
    && rm -rf /var/lib/apt/lists/* \
    && python3 -m venv /opt/longloom
ENV PATH=/opt/longloom/bin:$PATH

# boto3 is for Ray's autoscaler on AWS. Unless it is held to s3fs's botocore, pip tries release after release.
COPY . /opt/source
RUN pip install --no-cache-dir --constraint /opt/source/constraints.txt /opt/source \
    && pip install --no-cache-dir "boto3==$(python -c 'import botocore; print(botocore.__version__)')"

# The base image's own user. Ray's cluster launcher takes the home from HOME.
USER 1000:1000
WORKDIR /home/ubuntu
ENV HOME=/home/ubuntu \
    MLFLOW_DISABLE_TELEMETRY=true \
    RAY_USAGE_STATS_ENABLED=0 \
    RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/

# No entry point of ours: KubeRay and Ray's cluster launcher bring their own commands.
CMD ["longloom", "--help"]
