# What runs on the test cluster beside Kubernetes. Sourced by cluster.sh.
#
#   NODE_IP:5000   a registry, over plain HTTP, open to all
#   NODE_IP:5443   a registry with a private CA and the login kale / test-password
#   NODE_IP:8333   an S3 server with the bucket "kale" and the keys test-id / test-key
#   NODE_IP:8334   the same over TLS, with the private CA
#
# KALE_TEST_SHARED names a folder with the operators' own CRDs; without it, CRDs have no schema.
# KALE_TEST_CONTROLLERS names a folder with any of the programs that operators.sh lists, and
# workflow-controller with argoexec. Each one that is there replaces its stand-in.

STAND_INS=$(realpath "${SELF%/*}/../stand_ins") SHARED=${KALE_TEST_SHARED:-/nowhere}/cluster
source "${SELF%/*}/operators.sh"
source "${SELF%/*}/releases.sh"

is_real() { [[ -x ${KALE_TEST_CONTROLLERS:-/nowhere}/$1 ]]; }

configure_services() {
    mkdir -p registries/"$NODE_IP":{5000,5443} s3 volumes config
    echo "[host.\"http://$NODE_IP:5000\"]" >"registries/$NODE_IP:5000/hosts.toml"
    cp ca.crt "registries/$NODE_IP:5443"
    perl -e 'print "kale:", crypt("test-password", q($2b$04$) . "." x 22), "\n"' >htpasswd
    cat >open-registry.yaml <<END
version: 0.1
storage: {filesystem: {rootdirectory: "$RUN/open-registry"}}
http: {addr: "$NODE_IP:5000"}
END
    cat >private-registry.yaml <<END
version: 0.1
storage: {filesystem: {rootdirectory: "$RUN/private-registry"}}
http: {addr: "$NODE_IP:5443", tls: {certificate: "$RUN/server.crt", key: "$RUN/server.key"}}
auth: {htpasswd: {realm: test, path: "$RUN/htpasswd"}}
END
    cat >s3.json <<END
{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
  "credentials": [{"accessKey": "test-id", "secretKey": "test-key"}]}]}
END
    newest_trainer >trainer
    echo newest >release
    list_stand_ins
}

# The stand-ins' process reads this file at each pass.
list_stand_ins() {
    { echo volumes; job_stand_ins; is_real workflow-controller || echo workflows; } >"$RUN/stand-ins.new"
    mv "$RUN/stand-ins.new" "$RUN/stand-ins"
}

# SeaweedFS has sockets of fixed names in /tmp, through which two clusters' servers would mix.
with_own_tmp() {
    [[ $DIR != /tmp/* ]] || exec "$@"
    exec unshare --mount sh -c 'mount -t tmpfs tmpfs /tmp && exec "$0" "$@"' "$@"
}

start_services() {
    unset REGISTRY_AUTH_FILE # Podman's variable, which the registry would take for a setting
    NAMED=open-registry start docker-registry serve open-registry.yaml
    NAMED=private-registry start docker-registry serve private-registry.yaml
    NAMED=weed start with_own_tmp weed server -dir s3 -ip "$NODE_IP" -master.telemetry=false -master.volumeSizeLimitMB 1024 \
        -volume.max 32 -volume.minFreeSpace 100MiB -filer.localSocket /run/filer.sock \
        -s3 -s3.config s3.json -s3.port.iceberg 0 -s3.localSocket /run/s3.sock \
        -s3.port.https 8334 -s3.cert.file server.crt -s3.key.file server.key
    NAMED=stand-ins start python3 -B -u "$STAND_INS/controllers.py"
}

finish_services() {
    install_crds
    inside kubectl apply -f - >/dev/null <<END
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: shared, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
provisioner: kale.test/stand-in
---
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: local}
provisioner: kale.test/local-stand-in
volumeBindingMode: WaitForFirstConsumer
END
    install_profile_roles
    run_operators
    if is_real workflow-controller; then run_argo; fi
    wait_for inside curl -f "http://$NODE_IP:5000/v2/"
    wait_for make_bucket
    echo "stand-ins in use: $(xargs <"$RUN/stand-ins")"
}

# A request that has timed out may have made it all the same.
make_bucket() { s3_put kale || true; s3_put kale/ready; }

s3_put() {
    inside curl -f --max-time 20 -X PUT -d '' --aws-sigv4 aws:amz:us-east-1:s3 --user test-id:test-key \
        -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' "http://$NODE_IP:8333/$1"
}

schemaless_crd() { # GROUP VERSION KIND [SUBRESOURCES] [SCOPE]
    cat <<END
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: ${3,,}s.$1}
spec:
  group: $1
  scope: ${5:-Namespaced}
  names: {kind: $3, plural: ${3,,}s}
  versions:
  - {name: $2, served: true, storage: true, subresources: {${4:-}},
     schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}
END
}

install_crds() {
    local kind
    {
        if [[ -d $SHARED/crds ]]; then
            cat "$SHARED/crds/argo/full-argoproj.io_workflows.yaml"
        else
            echo "skipped: validation by the operators' own CRDs (KALE_TEST_SHARED is not set)" >&2
            schemaless_crd argoproj.io v1alpha1 Workflow
        fi
        job_crds
        # Argo's controller watches these too.
        for kind in WorkflowTaskResult WorkflowTemplate CronWorkflow; do
            schemaless_crd argoproj.io v1alpha1 $kind
        done
        for kind in WorkflowTaskSet WorkflowArtifactGCTask; do
            schemaless_crd argoproj.io v1alpha1 $kind 'status: {}'
        done
        schemaless_crd argoproj.io v1alpha1 ClusterWorkflowTemplate '' Cluster
    } | inside kubectl create -f - >/dev/null
    wait_for inside kubectl wait crd --all --for condition=Established
}

# Runs a real controller as a pod of its own namespace. CONTAINER and VOLUME are YAML in flow style.
# POD and FILE name the pod and the program's file, where those are not PROGRAM.
# On a busy machine one may lose its lease and exit, and the kubelet would wait ever longer to restart it.
# Debian's etcd is too old for streamed lists, with which a controller's watches would fail.
run_controller() { # NAMESPACE PROGRAM CONTAINER VOLUME MOUNT_PATH
    local pod=${POD:-$2}
    inside kubectl apply -f - >/dev/null <<END
{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRoleBinding, metadata: {name: $2},
 roleRef: {kind: ClusterRole, name: cluster-admin},
 subjects: [{kind: ServiceAccount, name: $2, namespace: $1}]}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: $2, namespace: $1}}
---
apiVersion: v1
kind: Pod
metadata: {name: $pod, namespace: $1, labels: {app: $pod}}
spec:
  serviceAccountName: $2
  nodeName: node # the one that no test loses
  volumes: [{name: programs, hostPath: {path: "$(realpath "$KALE_TEST_CONTROLLERS")"}}, {name: own, $4},
            {name: config, hostPath: {path: "$RUN/config"}}]
  containers:
  - {name: main, image: "localhost/base:test", $3, resources: {requests: {cpu: 50m}},
     command: [sh, -c, 'while :; do KUBE_FEATURE_WatchListClient=false "\$0" "\$@"; sleep 1; done', /programs/${FILE:-$2}],
     volumeMounts: [{name: programs, mountPath: /programs, readOnly: true}, {name: own, mountPath: $5},
                    {name: config, mountPath: /config, readOnly: true}]}
END
}

run_argo() {
    cp -a base argoexec
    cp "$KALE_TEST_CONTROLLERS/argoexec" argoexec/bin
    image localhost/argoexec:test argoexec
    inside kubectl create namespace argo >/dev/null
    inside kubectl -n argo create configmap workflow-controller-configmap >/dev/null
    run_controller argo workflow-controller \
        'args: ["--executor-image=localhost/argoexec:test"],
         env: [{name: LEADER_ELECTION_DISABLE, value: "true"}, {name: DEFAULT_REQUEUE_TIME, value: 1s}]' \
        'emptyDir: {}' /tmp
    wait_for inside kubectl -n argo wait pod/workflow-controller --for condition=Ready --timeout 5s
}
