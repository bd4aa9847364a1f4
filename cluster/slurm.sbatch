#!/usr/bin/env bash
# A sweep on a Ray cluster of its own. With graphter's environment active, give it the arguments of `run`:
#   sbatch cluster/slurm.sbatch modelnet40 data.source=/shared/modelnet40 --storage /shared/runs
# After preemption, a node's failure or the time limit, the job is queued again and continues the sweep.
#SBATCH --job-name=graphter
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=16
#SBATCH --gpus-per-node=4
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --signal=B:USR1@120
set -euo pipefail

private="$(mktemp -d)"
trap 'jobs -p | xargs -r kill 2> /dev/null; wait; rm -rf "$private"' EXIT
RAY_AUTH_TOKEN="$(python -c 'import secrets; print(secrets.token_hex(32))')"
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=off
export RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S=0 RAY_TMPDIR="/tmp/ray-$SLURM_JOB_ID"
host="$(python -c 'import ray; print(ray.util.get_node_ip_address())')"
port=$((20000 + SLURM_JOB_ID % 10000))
node=(--block --num-cpus="$SLURM_CPUS_PER_TASK" --num-gpus="${SLURM_GPUS_ON_NODE:-0}")
step=(srun --ntasks-per-node=1 --cpus-per-task="$SLURM_CPUS_PER_TASK")

# The head asks the clouds' metadata addresses where it runs, unless its HOME holds a cluster file.
echo '{}' > "$private/ray_bootstrap_config.yaml"
export XDG_CACHE_HOME="${XDG_CACHE_HOME:-$HOME/.cache}" AWS_CONFIG_FILE="${AWS_CONFIG_FILE:-$HOME/.aws/config}"
export AWS_SHARED_CREDENTIALS_FILE="${AWS_SHARED_CREDENTIALS_FILE:-$HOME/.aws/credentials}"
HOME="$private" "${step[@]}" --nodes=1 --ntasks=1 --nodelist="$SLURMD_NODENAME" \
  ray start --head --node-ip-address="$host" --port="$port" --include-dashboard=false "${node[@]}" &
if ((SLURM_JOB_NUM_NODES > 1)); then
  others=$((SLURM_JOB_NUM_NODES - 1))
  "${step[@]}" --nodes="$others" --ntasks="$others" --exclude="$SLURMD_NODENAME" \
    ray start --address="$host:$port" "${node[@]}" &
fi

# The sweep shares out the nodes that it finds, so all must be up.
export RAY_ADDRESS="$host:$port"
timeout 600 python - <<'END' &
import os, time, ray
ray.init(logging_level="ERROR")
while sum(node["Alive"] for node in ray.nodes()) < int(os.environ["SLURM_JOB_NUM_NODES"]):
    time.sleep(1)
END
waiting=$!
if ! wait -n || kill -0 "$waiting" 2> /dev/null; then # a `ray start` may end first
  echo "The Ray cluster did not come up. Any error of its nodes is above." >&2
  exit 1
fi

python -m sweeps run "$@" &
driver=$!
# SLURM requeues a preempted job by itself, but not one that runs out of time.
trap 'kill "$driver"; wait "$driver" || scontrol requeue "$SLURM_JOB_ID"; exit' USR1
wait "$driver"
