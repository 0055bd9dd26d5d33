#!/usr/bin/env bash
# Starts a one-node Slurm, and runs scripts/check_farm.py against it. Arguments go to that script.
# It needs root, `apt-get install slurm-wlm munge iproute2`, and o2flow[farm] on the PATH.
# The daemons have a network with only a loopback interface, and all their files in a temporary folder, so a Slurm that
# this machine belongs to is not touched. They end with this script.
set -euo pipefail
if [ -z "${O2FLOW_IN_OWN_NETWORK:-}" ]; then
    O2FLOW_IN_OWN_NETWORK=1 exec unshare --net "$0" "$@"
fi
ip link set lo up
ip address add 127.0.0.2/8 dev lo # getaddrinfo finds nothing on a machine whose only address is 127.0.0.1

folder=$(mktemp -d)
daemons=()
finish() {
    kill "${daemons[@]}" || true
    wait
    rm -rf "$folder"
}
trap finish EXIT

chmod 755 "$folder"
mungekey --create --keyfile "$folder/munge.key"
export SLURM_CONF=$folder/slurm.conf
cat > "$SLURM_CONF" << END
ClusterName=o2flow
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
MailProg=/bin/true
NodeName=$(hostname -s) NodeAddr=127.0.0.1 CPUs=8 RealMemory=20000
PartitionName=main Nodes=ALL Default=YES
END

munged --foreground --key-file "$folder/munge.key" --socket "$folder/munge.socket" --pid-file "$folder/munged.pid" \
    --seed-file "$folder/munged.seed" > "$folder/munged.log" 2>&1 &
daemons+=($!)
timeout 10 sh -c 'until [ -S "$0" ]; do sleep 0.1; done' "$folder/munge.socket"
for daemon in slurmctld slurmd; do
    "$daemon" -D > "$folder/$daemon.log" 2>&1 &
    daemons+=($!)
done
if ! timeout 30 sh -c 'until sinfo --noheader --format %t 2> /dev/null | grep -qx idle; do sleep 0.5; done'; then
    tail "$folder"/*.log
    exit 1
fi
sinfo --version

python "$(dirname "$0")/check_farm.py" --kill-job "$@" -- --cluster slurm --interface lo --queue main --worker-timeout 120

squeue --states all --format "%i %j %T"
[ "$(squeue --noheader --states all | wc -l)" -ge 4 ] || { echo "The killed job was not replaced."; exit 1; }
timeout 60 sh -c 'while squeue --noheader | grep -q .; do sleep 0.5; done' || { echo "Jobs are left."; exit 1; }
echo "OK: the killed job was replaced, and no job is left"
