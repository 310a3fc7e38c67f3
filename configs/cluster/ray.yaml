# A Ray cluster on AWS that adds GPU nodes for a job and drops them afterwards.
# Push the image that Longloom's Dockerfile builds, and replace every YOUR_ name. Then, with boto3 installed:
#
#   ray up --disable-usage-stats ray.yaml
#   ray dashboard ray.yaml  # A tunnel over SSH. Leave it open, and in another terminal:
#   ray job submit --address http://127.0.0.1:8265 -- longloom train big-bird/wmt19 \
#     data=s3://YOUR_BUCKET/corpora/wmt19 out=s3://YOUR_BUCKET/runs/wmt19 \
#     workers=8 device=cuda zero=0 wait_for_nodes=1800 evaluation.actors=1 evaluation.gpus=1
#
# `ray job stop` makes the run save a checkpoint, and the same command resumes it.
# MLflow's server must know its own name: mlflow server --host 0.0.0.0 --allowed-hosts YOUR_MLFLOW_HOST:5000
cluster_name: longloom
auth_mode: token  # `ray up` copies your token, ~/.ray/auth_token, to the nodes.
max_workers: 3
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu

docker:
  image: YOUR_REGISTRY/longloom:0.1.0
  container_name: longloom
  run_options:
    - --ulimit nofile=65536:65536
    - --env MLFLOW_TRACKING_URI=http://YOUR_MLFLOW_HOST:5000
    - --env LONGLOOM_NODE_CACHE_GB=100
    # Seconds from SIGTERM to SIGKILL in `ray job stop`. The default, 3, is too short for a checkpoint.
    # The job's supervisor reads it, so it belongs here or in the job's runtime environment.
    - --env RAY_JOB_STOP_WAIT_TIME_S=300
    - --env RAY_USAGE_STATS_ENABLED=0
    - --env RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/  # A head reports once even with statistics off.

head_node_type: head
available_node_types:
  head:
    resources: {}
    node_config:
      InstanceType: m6i.2xlarge
      # This role uses the bucket, starts instances, and passes them the workers' role.
      IamInstanceProfile: {Name: YOUR_HEAD_PROFILE}
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}
  gpu:
    min_workers: 0
    max_workers: 3  # Two for the eight workers, and one for the evaluation actor.
    resources: {CPU: 48, GPU: 4}
    node_config:
      InstanceType: g5.12xlarge
      ImageId: YOUR_AMI  # With Docker, NVIDIA's container toolkit and a driver for CUDA 13.
      IamInstanceProfile: {Name: YOUR_WORKER_PROFILE}  # This role uses the bucket.
      BlockDeviceMappings:
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 300}}

# The image has everything. Left out, these keys would take Ray's defaults, which install packages.
setup_commands: []
head_setup_commands: []

# These expect a new node. To apply a change to a running cluster, give `ray up` --no-restart.
head_start_ray_commands:
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
