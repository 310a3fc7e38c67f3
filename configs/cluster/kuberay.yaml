# One training run on a Ray cluster of its own. Needs KubeRay 1.6 or later.
# Push the image that Longloom's Dockerfile builds, and replace every YOUR_ name. Then:
#
#   kubectl create secret generic longloom-storage --from-env-file=FILE  # AWS_ACCESS_KEY_ID=... and so on
#   kubectl apply -f kuberay.yaml
#
# MLflow's server must know its own name: mlflow server --host 0.0.0.0 --allowed-hosts YOUR_MLFLOW_HOST:5000
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: longloom
spec:
  entrypoint: >-
    longloom train big-bird/wmt19
    data=s3://YOUR_BUCKET/corpora/wmt19 out=s3://YOUR_BUCKET/runs/wmt19
    workers=8 device=cuda zero=0 wait_for_nodes=1800 evaluation.actors=1 evaluation.gpus=1
  # `ray job stop` otherwise kills the run after 3 seconds, too soon for a checkpoint.
  runtimeEnvYAML: |
    env_vars:
      RAY_JOB_STOP_WAIT_TIME_S: "300"
  backoffLimit: 2  # The run outlives a worker by itself. If the head is lost, a new cluster resumes it.
  shutdownAfterJobFinishes: true
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions:
      mode: token  # KubeRay makes the token and gives it to the pods.
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {}
      template:
        spec:
          containers:
            - name: ray
              image: &image YOUR_REGISTRY/longloom:0.1.0
              env: &env
                - {name: MLFLOW_TRACKING_URI, value: "http://YOUR_MLFLOW_HOST:5000"}
                - {name: LONGLOOM_NODE_CACHE_GB, value: "50"}
                - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
                # A head reports once even with statistics off.
                - {name: RAY_USAGE_STATS_REPORT_URL, value: "http://127.0.0.1:9/"}
              envFrom: &credentials
                - secretRef: {name: longloom-storage}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 2
        minReplicas: 0
        maxReplicas: 3  # Two for the eight workers, and one for the evaluation actor.
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: ray
                image: *image
                env: *env
                envFrom: *credentials
                resources:
                  limits: {cpu: "32", memory: 128Gi, ephemeral-storage: 80Gi, nvidia.com/gpu: "4"}
