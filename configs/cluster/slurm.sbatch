#!/bin/bash
# Trains under torchrun, with no Ray. Five minutes before the time limit it saves a checkpoint and goes back
# into the queue, to resume from there. With Longloom's environment active and MLFLOW_TRACKING_URI set:
#
#   sbatch slurm.sbatch big-bird/wmt19 data=/shared/corpora/wmt19 out=/shared/runs/wmt19 zero=0
#   longloom evaluate --follow /shared/runs/wmt19  # Anywhere that sees the run folder.
#
#SBATCH --job-name=longloom
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=16
#SBATCH --mem=128G
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

export LONGLOOM_NODE_CACHE="${LONGLOOM_NODE_CACHE:-/tmp/longloom-$SLURM_JOB_ID}"
export TORCH_ELASTIC_SHUTDOWN_TIMEOUT=240  # Seconds that torchrun leaves the workers after SIGTERM.
first_node=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | sed -n 1p)

# The warning comes as USR1, so that a job which is cancelled, and gets SIGTERM, is not queued again.
out_of_time=false
trap 'out_of_time=true; scancel --signal=TERM "$SLURM_JOB_ID"' USR1

# In the background, because bash runs no trap until a foreground command ends. Every node stays until the
# model is tuned, so --wait only ends a job in which a node has failed.
srun --cpus-per-task="$SLURM_CPUS_PER_TASK" --wait=240 \
  torchrun --nnodes="$SLURM_JOB_NUM_NODES" --nproc-per-node=gpu \
  --rdzv-backend=c10d --rdzv-id="$SLURM_JOB_ID" --rdzv-endpoint="$first_node:29400" \
  -m longloom train "$@" device=cuda &
training=$!

status=0
wait "$training" || status=$?
if "$out_of_time"; then
  wait "$training" || true  # The signal cut the first wait short.
  scontrol requeue "$SLURM_JOB_ID"
  exit 0
fi
exit "$status"
