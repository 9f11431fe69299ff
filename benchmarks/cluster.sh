#!/usr/bin/env bash
# Run a small pipeline on a Ray cluster of a head and two worker nodes on loopback, kill one worker
# node, and compare the results with those of a local run.
# The script runs in its own network and PID namespaces, so it needs Linux and `unshare` privileges.
set -eu
if [ "${1:-}" != --in-namespace ]; then
  exec unshare --net --pid --fork --mount-proc bash "$0" --in-namespace
fi
ip link set lo up
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
mkdir "$root"/{home,local,cluster}
# Without this file, the head node connects to cloud metadata addresses.
echo '{}' > "$root/home/ray_bootstrap_config.yaml"
unset ADVT_RUNS
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0
options=(--norm Linf --baseline-folds 0 --n-curve 0 --trials 16 --n-val 40 --n-test 40
  --attack-batch 20 --attack autoattack-quick --threads 1)

# start_node NAME OPTION...: start a Ray node in the background, and wait until it is ready.
start_node() {
  ray start --block --object-store-memory 200000000 "${@:2}" > "$1.log" 2>&1 &
  until grep -qs 'runtime started' "$1.log"; do
    kill -0 $! || { cat "$1.log"; exit 1; }
    sleep 1
  done
}

cd "$root/local"
advt run "${options[@]}" > log 2>&1

cd "$root/cluster"
HOME="$root/home" start_node head --head --port 6391 --num-cpus 0 --node-ip-address 127.0.0.1 \
  --include-dashboard=false --disable-usage-stats --temp-dir "$root/ray"
for node in 2 3; do
  RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=1 start_node "worker$node" --address 127.0.0.1:6391 \
    --num-cpus 1 --node-ip-address "127.0.0.$node" --dashboard-agent-listen-port 0 \
    --min-worker-port "2${node}000" --max-worker-port "2${node}500"
done
advt run "${options[@]}" --ray 127.0.0.1:6391 > log 2>&1 &
driver_pid=$!
while [ "$(ls runs/store/trial 2> /dev/null | wc -l)" -lt 10 ] && kill -0 $driver_pid; do
  sleep 0.1
done
raylet_pid=$(pgrep -f 'raylet/raylet.*min_worker_port=23000')
pkill -9 -P "$raylet_pid"
kill -9 "$raylet_pid"
echo "Killed a worker node after $(ls runs/store/*/* | wc -l) jobs."
wait $driver_pid || { cat log; exit 1; }

python - "$root"/{local,cluster}/figures/*/results.csv << 'END'
import sys
import pandas as pd
expected, actual = (pd.read_csv(path).drop(columns="ms_per_image") for path in sys.argv[1:])
pd.testing.assert_frame_equal(actual, expected)
print(f"All {len(expected)} rows equal those of the local run.")
END
