# The operators of training jobs, real or stood in for, and the images that jobs need.
# Sourced by services.sh.
#
# The folder KALE_TEST_CONTROLLERS may hold training-operator, mpi-operator, and
# trainer-controller-manager with jobset and its CRD, jobsets.yaml. Trainer may be 2.1 or 2.3;
# to have both, end the name of one in -2.1.

CERTS=/tmp/k8s-webhook-server/serving-certs
HELPER_IMAGE=localhost/operator-helper:test

job_stand_ins() {
    is_real training-operator || printf '%s\n' tfjobs pytorchjobs mpijobs-v1
    is_real mpi-operator || echo mpijobs
    [[ $(trainer_program "$(<"$RUN/trainer")") ]] || echo trainjobs
}

crd() { # FOLDER GROUP VERSION KIND [SCOPE]
    local file=$SHARED/crds/$1/$2_${4,,}s.yaml
    if [[ -e $file ]]; then echo ---; cat "$file"; else schemaless_crd "$2" "$3" "$4" 'status: {}' "${5:-}"; fi
}

training_operator_crds() {
    crd training-operator kubeflow.org v1 TFJob
    crd training-operator kubeflow.org v1 PyTorchJob
}

job_crds() {
    training_operator_crds
    trainer_crds "$(<"$RUN/trainer")"
    # Tests write these themselves, in place of Kueue.
    schemaless_crd kueue.x-k8s.io v1beta1 Workload
    if is_real jobset; then echo ---; cat "$KALE_TEST_CONTROLLERS/jobsets.yaml"; fi
}

run_operators() {
    inside kubectl apply -f - <<<'{apiVersion: v1, kind: Namespace, metadata: {name: kubeflow}}' >/dev/null
    if is_real training-operator; then run_training_operator; fi
    if is_real jobset; then run_jobset; fi
    start_trainer
    mpi v2beta1
    mpi_image
}

# The two versions of the MPIJob have one CRD name, so a cluster has one or the other.
mpi() { # v1 | v2beta1
    [[ $(inside kubectl get crd/mpijobs.kubeflow.org --ignore-not-found -o 'jsonpath={.spec.versions[0].name}') != "$1" ]] || return 0
    local operator=mpi-operator options="args: [--lock-namespace=kubeflow]"
    remove_mpi
    if [[ $1 == v1 ]]; then
        helper_image kubectl
        operator=training-operator
        options="args: [--enable-scheme=mpijob, \"--mpi-kubectl-delivery-image=$HELPER_IMAGE\"]"
    fi
    crd $operator kubeflow.org "$1" MPIJob | inside kubectl create -f - >/dev/null
    wait_for inside kubectl wait crd/mpijobs.kubeflow.org --for condition=Established
    rm -rf "$RUN/kubectl-cache"
    if is_real $operator; then
        local volume='emptyDir: {}'
        [[ $1 != v1 ]] || volume='secret: {secretName: training-operator-webhook-cert}'
        POD=mpi-operator run_controller kubeflow $operator "$options" "$volume" $CERTS
        wait_for inside kubectl -n kubeflow wait pod/mpi-operator --for condition=Ready --timeout 5s
    fi
}

# It speaks only if it fails, since kubectl warns of each object that has no namespace.
remove() {
    local said
    said=$(inside kubectl -n kubeflow delete --ignore-not-found --grace-period 1 "$@" 2>&1) || die "$said"
}

remove_mpi() { remove pod/mpi-operator lease/mpi-operator crd/mpijobs.kubeflow.org; }

# A stand-in for the images of the Training Operator's init containers, which look up a PyTorchJob's
# master and deliver kubectl. Busybox's nslookup fails if any domain of the search path does.
helper_image() { # [kubectl]
    local root=$RUN/helper
    cp -a "$RUN/base" "$root"
    if (($#)); then cp -L "$TOOLS/bin/kubectl" "$root/bin"; fi
    cp --remove-destination "$(command -v getent)" "$root/bin"
    rm "$root/bin/nslookup"
    mkdir -p "$root/usr/local/bin"
    printf '#!/bin/sh\nexec getent ahostsv4 "$1"\n' >"$root/usr/local/bin/nslookup"
    printf '#!/bin/sh\nexec cp /bin/kubectl /opt/kube\n' >"$root/bin/deliver"
    chmod +x "$root/usr/local/bin/nslookup" "$root/bin/deliver"
    # Without this, busybox's shell would prefer its own nslookup.
    cp --remove-destination "$TOOLS/mpi/bin/dash" "$root/bin/sh"
    image $HELPER_IMAGE "$root" deliver
    rm -r "$root"
}

# Copies into ROOT the libraries of this machine that FILES need.
add_libraries() { # ROOT FILE...
    LD_LIBRARY_PATH=$(echo "$1"/usr/lib/*-linux-gnu) ldd "${@:2}" 2>/dev/null | grep -oE '\s/\S+ \(' | tr -d '\t (' |
        grep -v "^$1" | sort -u | xargs cp -Ln --parents -t "$1" || true
}

# Debian's Open MPI and OpenSSH are unpacked, less the parts for networks that pods do not have.
install_mpi() {
    local root=$TOOLS/mpi deb
    [[ ! -e $root/etc/passwd ]] || return 0
    rm -rf "$root"; mkdir -p "$root"
    (cd "$root" && apt-get update -qq && apt-get download -qq dash openssh-{client,server} libwrap0 openmpi-{bin,common} libopenmpi3 \
        libpmix2 libhwloc15 libevent-{core,pthreads}-2.1-7 libmunge2 libnsl2)
    for deb in "$root"/*.deb; do dpkg -x "$deb" "$root"; rm "$deb"; done
    rm -rf "$root"/usr/share/{doc,man} "$root"/usr/lib/*/openmpi/lib/openmpi3/mca_{{btl,mtl,pml,osc,spml,sshmem,atomic,scoll,coll,io}_*,reachable_netlink.so}
    ln -s orterun "$root/usr/bin/mpirun"
    add_libraries "$root" "$root"/usr/{bin/{orterun,orted,ssh},sbin/sshd} "$root"/usr/lib/*/lib{pmix,open-rte}.so.*
    printf 'root:x:0:0::/:/bin/sh\nsshd:x:100:65534::/run/sshd:/bin/false\n' >"$root/etc/passwd"
}

mpi_image() {
    local root=$RUN/mpi name=$NODE_IP:5000/bases/openmpi:test
    cp -a "$RUN/base" "$root"
    cp -a --remove-destination "$TOOLS/mpi/." "$root"
    push "$name" "$root"
    rm -r "$root"
}

# Loads localhost/pytorch:test, from the conda environment whose Python is KALE_TEST_TORCH.
torch() {
    local python=${KALE_TEST_TORCH:-} root=$RUN/torch
    local conda=${python%/bin/*}
    ! inside ctr images list -q | grep -x localhost/pytorch:test >/dev/null || return 0
    [[ -d $conda/conda-meta ]] || die "KALE_TEST_TORCH must be the Python of a conda environment with PyTorch"
    cp -a "$RUN/base" "$root"
    mkdir -p "$root/usr/local"
    cp -al "$conda"/{bin,lib} "$root/usr/local" 2>/dev/null || cp -a "$conda"/{bin,lib} "$root/usr/local"
    rm -rf "$root"/usr/local/{bin/torchrun,lib/python3*/site-packages/torch/{include,test}}
    printf '#!/bin/sh\nexec python -m torch.distributed.run "$@"\n' >"$root/usr/local/bin/torchrun"
    chmod +x "$root/usr/local/bin/torchrun"
    cp -Ln --parents -t "$root" /lib/*-linux-gnu/lib{dl,pthread,rt,util,resolv,mvec}.so.?
    echo 'root:x:0:0::/tmp:/bin/sh' >"$root/etc/passwd"
    image localhost/pytorch:test "$root"
    rm -r "$root"
}

# Has the controller behind SERVICE asked about each new RESOURCE of GROUP.
webhook() { # Validating|Mutating CONFIGURATION SERVICE GROUP VERSION RESOURCE...
    local verb=validate resource
    [[ $1 == Validating ]] || verb=mutate
    echo "---
apiVersion: admissionregistration.k8s.io/v1
kind: $1WebhookConfiguration
metadata: {name: $2}
webhooks:"
    for resource in "${@:6}"; do
        echo "- {name: $resource.$4, admissionReviewVersions: [v1], sideEffects: None, timeoutSeconds: 30,
   rules: [{apiGroups: [$4], apiVersions: [$5], operations: [CREATE, UPDATE], resources: [${resource}s]}],
   clientConfig: {service: {name: $3, namespace: kubeflow, path: /$verb-${4//./-}-$5-$resource}}}"
    done
}

# Runs a controller that makes its own certificate, with the webhooks on standard input.
run_with_webhooks() { # PROGRAM SERVICE SECRET CONTAINER
    inside kubectl apply -f - >/dev/null <<END
{apiVersion: v1, kind: Secret, metadata: {name: $3, namespace: kubeflow}}
---
{apiVersion: v1, kind: Service, metadata: {name: $2, namespace: kubeflow},
 spec: {selector: {app: $1}, ports: [{port: 443, targetPort: 9443}]}}
$(cat)
END
    run_controller kubeflow "$1" "$4, readinessProbe: {httpGet: {path: /readyz, port: 8081}}" \
        "secret: {secretName: $3}" $CERTS
    # A change to the pod makes the kubelet mount the certificate that the controller has just made.
    wait_for inside sh -c 'kubectl -n kubeflow annotate --overwrite "pod/$0" seen=$$ &&
        kubectl -n kubeflow wait "pod/$0" --for condition=Ready --timeout 5s' "$1"
}

run_training_operator() {
    helper_image
    webhook Validating validator.training-operator.kubeflow.org training-operator kubeflow.org v1 tfjob pytorchjob |
        run_with_webhooks training-operator training-operator training-operator-webhook-cert \
            "args: [--enable-scheme=tfjob, --enable-scheme=pytorchjob, \"--pytorch-init-container-image=$HELPER_IMAGE\"]"
}

run_jobset() {
    local service=jobset-webhook-service api=(jobset.x-k8s.io v1alpha2 jobset)
    {
        webhook Mutating jobset-mutating-webhook-configuration $service "${api[@]}"
        webhook Validating jobset-validating-webhook-configuration $service "${api[@]}"
    } | run_with_webhooks jobset $service jobset-webhook-server-cert "args: [--leader-elect=false]"
}

run_trainer() { # VERSION FILE
    local service=kubeflow-trainer-controller-manager api=(trainer.kubeflow.org v1alpha1 trainjob) args=
    # Without a host for its webhooks, 2.1 crashes as it starts.
    if [[ $1 == 2.1 ]]; then
        args=--config=/config/trainer.yaml
        echo '{"apiVersion": "config.trainer.kubeflow.org/v1alpha1", "kind": "Configuration", "webhook": {"host": ""}}' \
            >"$RUN/config/trainer.yaml"
    fi
    {
        [[ $1 == 2.1 ]] || webhook Mutating defaulter.trainer.kubeflow.org $service "${api[@]}"
        webhook Validating validator.trainer.kubeflow.org $service "${api[@]}" {,cluster}trainingruntime
    } | FILE=$2 run_with_webhooks trainer-controller-manager $service kubeflow-trainer-webhook-cert "args: [$args]"
}
