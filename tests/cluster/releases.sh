# Turns the cluster into what Kubeflow 26.03 installs, and back. Sourced by services.sh.
#
#   newest   Trainer 2.3, the Training Operator, the MPI Operator and Argo 4.1's CRD
#   26.03    Trainer 2.1 alone, and Argo 3.7's CRD
#
# The release's own files come from KALE_TEST_SHARED. The files $RUN/release and $RUN/trainer tell
# what is installed.

STOCK=$SHARED/kubeflow-26.03

require_stock() { [[ -d $STOCK ]] || die "KALE_TEST_SHARED has no cluster/kubeflow-26.03"; }

# Prints the file name of the real controller of this version, if there is one.
# It has no flag that prints its version, but only the later one knows `runtimePatches`.
trainer_program() { # VERSION
    local name version
    for name in trainer-controller-manager{,-2.1}; do
        is_real $name || continue
        if grep -qaF runtimePatches "$KALE_TEST_CONTROLLERS/$name"; then version=2.3; else version=2.1; fi
        if [[ $version == "$1" ]]; then echo $name; return; fi
    done
}

# Whoever gives only the real 2.1 wants the tests to meet it, and not the stand-in for 2.3.
newest_trainer() {
    if [[ $(trainer_program 2.1) && ! $(trainer_program 2.3) ]]; then require_stock; echo 2.1; else echo 2.3; fi
}

trainer_crds() { # VERSION
    local file
    if [[ $1 == 2.1 ]]; then
        for file in "$STOCK"/trainer.kubeflow.org_*.yaml; do echo ---; cat "$file"; done
    else
        crd trainer trainer.kubeflow.org v1alpha1 TrainJob
        crd trainer trainer.kubeflow.org v1alpha1 TrainingRuntime
        crd trainer trainer.kubeflow.org v1alpha1 ClusterTrainingRuntime Cluster
    fi
}

# Starts the controller, or has its stand-in's webhook asked, and installs `torch-distributed`.
start_trainer() {
    local version program runtime=$STOCK/torch_distributed.yaml
    version=$(<"$RUN/trainer") program=$(trainer_program "$version")
    if [[ $program ]]; then
        run_trainer "$version" "$program"
    elif [[ $version == 2.1 ]]; then
        inside kubectl apply -f - >/dev/null <<END
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: validator.trainer.kubeflow.org}
webhooks:
- {name: validator.trainjob.trainer.kubeflow.org, admissionReviewVersions: [v1], sideEffects: None, timeoutSeconds: 30,
   rules: [{apiGroups: [trainer.kubeflow.org], apiVersions: [v1alpha1], operations: [CREATE], resources: [trainjobs]}],
   clientConfig: {url: "https://$NODE_IP:9443/", caBundle: "$(base64 -w0 "$RUN/ca.crt")"}}
END
    fi
    if [[ $version != 2.1 ]]; then
        runtime=$RUN/runtime.yaml
        # What Trainer's own runtime of this name has, but for the image.
        cat >"$runtime" <<END
apiVersion: trainer.kubeflow.org/v1alpha1
kind: ClusterTrainingRuntime
metadata: {name: torch-distributed}
spec:
  mlPolicy: {numNodes: 1, torch: {}}
  template: {spec: {replicatedJobs: [{name: node, template: {
    metadata: {labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}},
    spec: {template: {spec: {containers: [{name: node, image: "localhost/base:test"}]}}}}}]}}
END
    fi
    wait_for inside kubectl apply -f "$runtime"
}

trainer() { # 2.1 | 2.3
    local field=runtimePatches
    case $1 in
        2.1) require_stock; field=podTemplateOverrides ;;
        2.3) ;;
        *) die "the versions of Trainer are 2.1 and 2.3" ;;
    esac
    [[ $(<"$RUN/trainer") != "$1" ]] || return 0
    # The controller goes last, since it removes the runtime's finalizer.
    inside kubectl delete trainjobs --all --all-namespaces --ignore-not-found >/dev/null
    remove clustertrainingruntime/torch-distributed
    remove {mutatingwebhookconfiguration/defaulter,validatingwebhookconfiguration/validator}.trainer.kubeflow.org \
        pod/trainer-controller-manager
    trainer_crds "$1" | inside kubectl replace -f - >/dev/null
    echo "$1" >"$RUN/trainer"
    list_stand_ins
    # The API server publishes a changed schema a little later.
    [[ ! -d $SHARED/crds ]] || wait_for inside kubectl explain "trainjob.spec.$field"
    start_trainer
}

release() { # newest | 26.03
    local argo=argo version
    case $1 in
        26.03) require_stock; argo=argo-3.7 version=2.1 ;;
        newest) version=$(newest_trainer) ;;
        *) die "the releases are newest and 26.03" ;;
    esac
    trainer "$version"
    [[ $(<"$RUN/release") != "$1" ]] || return 0
    inside kubectl replace -f "$SHARED/crds/$argo/full-argoproj.io_workflows.yaml" >/dev/null
    if [[ $1 == 26.03 ]]; then
        remove validatingwebhookconfiguration/validator.training-operator.kubeflow.org pod/training-operator \
            crd/{tfjobs,pytorchjobs}.kubeflow.org
        remove_mpi
        wait_for inside sh -c '! kubectl get --raw /apis/kubeflow.org'
    else
        training_operator_crds | inside kubectl create -f - >/dev/null
        wait_for inside kubectl wait crd/{tfjobs,pytorchjobs}.kubeflow.org --for condition=Established
        if is_real training-operator; then run_training_operator; fi
        mpi v2beta1
    fi
    rm -rf "$RUN/kubectl-cache"
    echo "$1" >"$RUN/release"
}

# The role kubeflow-edit, to which a profile's default-editor is bound. As in 26.03, it gives no
# right to the kinds of the Training Operator and the MPI Operator.
install_profile_roles() {
    [[ -d $STOCK ]] || return 0
    inside kubectl apply -f "$STOCK/cluster-roles.yaml" -f "$STOCK/kubeflow-trainer-roles.yaml" -f - >/dev/null <<END
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubeflow-other-components-edit
  labels: {rbac.authorization.kubeflow.org/aggregate-to-kubeflow-edit: "true"}
rules:
- {apiGroups: [argoproj.io], verbs: ["*"], resources: [workflows, workflows/finalizers, workflowtaskresults,
   workflowtemplates, workfloweventbindings, cronworkflows, cronworkflows/finalizers]}
- {apiGroups: [pipelines.kubeflow.org], resources: [pipelines, pipelineversions], verbs: [get, list, create, update, delete]}
- {apiGroups: [pipelines.kubeflow.org], resources: [experiments], verbs: [get, list, create, delete, archive, unarchive]}
- {apiGroups: [pipelines.kubeflow.org], resources: [jobs], verbs: [get, list, create, delete, enable, disable]}
- {apiGroups: [pipelines.kubeflow.org], resources: [runs],
   verbs: [get, list, create, delete, archive, unarchive, retry, terminate, reportMetrics, readArtifact]}
- {apiGroups: [kubeflow.org], resources: [scheduledworkflows], verbs: ["*"]}
- {apiGroups: [kubeflow.org], resources: [poddefaults], verbs: [get, list, watch]}
END
}
