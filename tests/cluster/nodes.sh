# The test cluster's two nodes. Sourced by cluster.sh.
#
#   node     10.244.0.1, pods in 10.244.0.0/24; it also runs the control plane and the services
#   node-2   10.244.1.1, pods in 10.244.1.0/24
#
# Each has its own network (no route out), PID, mount, UTS and cgroup namespaces, so it sees no
# other process and ending its PID 1 ends all of it. A veth pair joins them.

SECOND=$RUN/node-2 SECOND_IP=10.244.1.1
# A silent node is NotReady after GRACE seconds and its pods are evicted TOLERATION seconds later.
# Kubernetes's own 50 and 300 are too long for a test. A kubelet reports every quarter of its LEASE,
# so a busy one may miss five reports.
GRACE=30 TOLERATION=10 LEASE=20
# For cgroup v2: the controllers that the kubelet writes to, and the child to which a cgroup's own
# processes move.
CGROUP_CONTROLLERS=(cpu cpuset memory pids) LEAF=kale-processes

is_cgroup_v2() { [[ -e /sys/fs/cgroup/cgroup.controllers ]]; }

check_cgroups() {
    local controller
    if is_cgroup_v2; then
        [[ -w /sys/fs/cgroup/cgroup.subtree_control ]] || die "/sys/fs/cgroup is read-only; a container must be privileged"
        for controller in "${CGROUP_CONTROLLERS[@]}"; do
            grep -qw "$controller" /sys/fs/cgroup/cgroup.controllers || die "cgroup v2 has no $controller controller here"
        done
    else
        [[ -d /sys/fs/cgroup/memory ]] || die "/sys/fs/cgroup has neither cgroup v2 nor v1's memory controller"
    fi
}

# Enables the controllers for the children of /sys/fs/cgroup, on cgroup v2. Only the machine's root,
# which has no cgroup.type, may have processes as well; a container's or a node's must be emptied.
# This fails if a process has forked meanwhile, and can then be tried again.
delegate_controllers() {
    local top=/sys/fs/cgroup pid
    if [[ -e $top/cgroup.type ]]; then
        for pid in $(<$top/cgroup.procs); do
            mkdir -p $top/$LEAF
            echo "$pid" >$top/$LEAF/cgroup.procs || true # it may have ended
        done
    fi
    # In one write: without memory, the others would turn a cgroup with processes into a threaded one.
    echo "${CGROUP_CONTROLLERS[@]/#/+}" >$top/cgroup.subtree_control
}

# A node's PID 1 and daemons. They are in its top cgroup, or on cgroup v2 in the leaf below that.
daemons_in() { # CGROUP
    cat "$1/cgroup.procs"
    [[ ! -d $1/$LEAF ]] || cat "$1/$LEAF/cgroup.procs"
}

# Sets the caller's `home`, `ip` and `suffix`. The last ends the names of its network and cgroups.
locate() { # NODE
    suffix=${1#node}
    if [[ $suffix ]]; then home=$SECOND ip=$SECOND_IP; else home=$RUN ip=$NODE_IP; fi
}

configure_node() { # NODE
    local home ip suffix; locate "$1"
    mkdir -p "$home"/{cni,log/pods,pid}
    cat >"$home/containerd.toml" <<END
version = 2
root = "$home/containerd"
disabled_plugins = ["io.containerd.internal.v1.opt"] # would create /opt/containerd
grpc.address = "$home/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
restrict_oom_score_adj = true # lowering it takes CAP_SYS_RESOURCE
cni = { bin_dir = "$TOOLS/deb/usr/lib/cni", conf_dir = "$home/cni" }
registry.config_path = "$RUN/registries"
END
    cat >"$home/cni/pods.conflist" <<END
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
  "isDefaultGateway": true, "hairpinMode": true, "ipam": {"type": "host-local", "subnet": "${ip%.1}.0/24"}}]}
END
    cat >"$home/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
address: $ip
authentication: {x509: {clientCAFile: "$RUN/ca.crt"}}
tlsCertFile: $RUN/server.crt
tlsPrivateKeyFile: $RUN/server.key
containerRuntimeEndpoint: unix://$home/containerd.sock
podLogsDir: $home/log/pods
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
resolvConf: ""
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
nodeLeaseDurationSeconds: $LEASE
imageGCHighThresholdPercent: 100 # an imported image could not be pulled again
evictionHard: {memory.available: 100Mi} # a full shared disk must not evict pods
END
}

# Fixed MAC addresses: a bridge's would change as pods come and go, and a node keeps its over a boot.
connect() { # NODE
    local home ip suffix; locate "$1"
    ip netns add "$NAME$suffix"
    ip -n "$NAME$suffix" -batch - <<END
link set lo up
link add cni0 address 02:00:00:00:00:01 up type bridge
address add $ip/24 dev cni0
route add $SERVICES dev cni0
END
    nsenter --net="/run/netns/$NAME$suffix" sh -c 'echo 1 >/proc/sys/net/ipv4/ip_forward'
    [[ $suffix ]] || return 0
    ip -n "$NAME" link add wire address 02:00:00:00:01:01 type veth \
        peer name wire address 02:00:00:00:01:02 netns "$NAME$suffix"
    route_to "$NAME" $NODE_IP $SECOND_IP 02:00:00:00:01:02
    route_to "$NAME$suffix" $SECOND_IP $NODE_IP 02:00:00:00:01:01
}

# With a permanent neighbour, packets to a lost node vanish. A failed ARP would be reported at once.
route_to() { # NETWORK OWN_IP OTHER_IP OTHER_MAC
    ip -n "$1" -batch - <<END
link set wire up
neighbour add $3 lladdr $4 dev wire nud permanent
route add ${3%.1}.0/24 via $3 dev wire onlink src $2
END
}

boot() { # NODE
    local home ip suffix; locate "$1"
    configure_node "$1"
    connect "$1"
    # Not in `init`, whose PID namespace hides the processes that must move.
    if is_cgroup_v2; then wait_for delegate_controllers; fi
    inside nsenter --net="/run/netns/$NAME$suffix" \
        setsid -f unshare --pid --mount-proc --uts --kill-child "$SELF" _init "$1" </dev/null &>>"$home/log/init.log"
    wait_for inside ctr --address "$home/containerd.sock" --connect-timeout 1s version
}

# PID 1, first half: join new cgroups. The first node's lie below the caller's own, so that its
# limits still hold, and the second's lie beside those. On cgroup v2 the caller's cgroup has
# processes and so cannot pass on controllers: the nodes lie at the top, under a container's limits
# but not those of a systemd unit.
init() { # NODE
    local home ip suffix controllers path group; locate "$1"
    if is_cgroup_v2; then
        [[ $suffix ]] || echo "/sys/fs/cgroup/$NAME" >>"$RUN/cgroups"
    else
        [[ $suffix ]] || while IFS=: read -r _ controllers path; do
            controllers=${controllers#name=}
            path=/sys/fs/cgroup/${controllers:-unified}${path%/}
            [[ ! -d $path ]] || echo "$path/$NAME" >>"$RUN/cgroups"
        done <<<"$(</proc/self/cgroup)"
    fi
    while read -r group; do
        group+=$suffix
        mkdir -p "$group"
        if [[ $group == /sys/fs/cgroup/cpuset/* ]]; then cp "${group%/*}"/cpuset.{cpus,mems} "$group"; fi
        echo $$ >"$group/cgroup.procs"
    done <"$RUN/cgroups"
    exec unshare --cgroup "$SELF" _node "$1"
}

# PID 1, second half: hide the host, then start the daemons.
node() { # NODE
    local home ip suffix; locate "$1"
    cd "$home"; hostname "$1"
    if is_cgroup_v2; then
        mount -t sysfs sysfs /sys; mount -t cgroup2 cgroup2 /sys/fs/cgroup
        # Once the node passes the controllers on, the machine's systemd cannot disable them above it.
        wait_for delegate_controllers
    else
        mount -t sysfs sysfs /sys; mount -t tmpfs tmpfs /sys/fs/cgroup
        for controllers in $(cut -d: -f2 /proc/self/cgroup); do
            mount --mkdir -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/${controllers#name=}"
        done
    fi
    # The kubelet, containerd and CNI have some paths built in.
    for path in /run /var/lib /var/log; do mount -t tmpfs tmpfs $path; done
    # The kubelet would change these settings for the whole machine: give it stand-ins.
    for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
        echo 0 >"/run/${setting##*/}"; mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
    done
    mount --make-rshared /

    start containerd --config containerd.toml
    [[ $suffix ]] || start_control_plane
    wait_for kubectl get --raw /readyz
    start kubelet --kubeconfig "$RUN/kubeconfig" --config kubelet.yaml --root-dir "$home/kubelet" \
        --node-ip "$ip" --volume-plugin-dir /run/flex
    # Without the last option, kube-proxy would resize the machine's conntrack table.
    start kube-proxy --kubeconfig "$RUN/kubeconfig" --proxy-mode nftables --cluster-cidr $PODS \
        --oom-score-adj 0 --conntrack-max-per-core 0
    wait
}

# The Node object outlives a short loss unchanged, so the kubelet and kube-proxy are asked too.
wait_for_node() { # NODE
    local home ip suffix; locate "$1"
    wait_for inside kubectl get --raw "/api/v1/nodes/$1/proxy/healthz" --request-timeout 5s
    wait_for inside curl -f --max-time 5 "http://$ip:10256/healthz"
    wait_for inside kubectl wait --for condition=Ready "node/$1" --timeout 5s
    wait_for inside sh -c '! kubectl get "node/$0" -o jsonpath={.spec.taints} | grep -q .' "$1"
}

# The kernel ends the pods along with PID 1.
kill_node() { # NODE
    local home ip suffix group pid; locate "$1"
    while read -r group; do
        group+=$suffix
        [[ -d $group ]] || continue
        for pid in $(daemons_in "$group"); do kill -KILL "$pid" 2>/dev/null || true; done
        wait_for find "$group" -depth -type d -delete
    done <"$RUN/cgroups"
}

halt() { # NODE
    local home ip suffix; locate "$1"
    kill_node "$1"
    [[ -e /run/netns/$NAME$suffix ]] || return 0
    # A deleted network would take its end of the pair with it only some time later.
    ip -n "$NAME$suffix" link delete wire 2>/dev/null || true
    ip netns delete "$NAME$suffix"
}

# The network goes first, or the kernel would tell the peers that their connections have closed.
lose_node() {
    status || die "the cluster is not up"
    touch "$SECOND/lost"
    nsenter --net="/run/netns/$NAME-2" nft -f - <<END
table inet lost {
    chain incoming { type filter hook prerouting priority -500; policy drop; }
    chain outgoing { type filter hook postrouting priority 500; policy drop; }
}
END
    kill_node node-2
}

# As after a power cut, the node keeps its images and the kubelet's files, and nothing else.
restore_node() {
    status || die "the cluster is not up"
    [[ -e $SECOND/lost ]] || return 0
    halt node-2
    boot node-2
    wait_for_node node-2
    rm "$SECOND/lost"
}
