#!/usr/bin/env bash
# Runs the DDP tests' scenarios on two hosts, which are two network namespaces joined by a veth pair. Needs root.
# Usage: two_hosts.sh PYTHON MODULE FOLDER
set -euo pipefail
hosts=("confmat$$a" "confmat$$b")
trap 'for host in "${hosts[@]}"; do ip netns delete "$host" || true; done' EXIT
for host in "${hosts[@]}"; do ip netns add "$host"; done
ip -n "${hosts[0]}" link add wire type veth peer name wire netns "${hosts[1]}"

for rank in 0 1; do
    ip -n "${hosts[rank]}" address add "10.0.0.$((rank + 1))/24" dev wire
    ip -n "${hosts[rank]}" link set wire up
    ip -n "${hosts[rank]}" link set lo up
done
jobs=()
for rank in 0 1; do
    GLOO_SOCKET_IFNAME=wire ip netns exec "${hosts[rank]}" timeout 300 "$1" -m torch.distributed.run --nnodes=2 \
        --node-rank="$rank" --master-addr=10.0.0.1 --local-addr="10.0.0.$((rank + 1))" -m tests.rank_main "$2" "$3" &
    jobs+=($!)
done
for job in "${jobs[@]}"; do wait "$job"; done
