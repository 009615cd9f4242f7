# What the pods of a run may do in their namespace. `kale-rs init` offers to create this, and
# `kale-rs doctor` checks against it. By hand: kubectl apply -n NAMESPACE -f deploy/rbac.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kale
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kale
rules:
  # Training jobs, and the steps of `--on kubernetes`.
  - apiGroups: [kubeflow.org]
    resources: [tfjobs, pytorchjobs, mpijobs]
    verbs: [create, get, list, delete]
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainjobs]
    verbs: [create, get, list, delete]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [create, get, list, delete]
  # A TrainJob brings a runtime of its own, and then becomes its owner.
  - apiGroups: [trainer.kubeflow.org]
    resources: [trainingruntimes]
    verbs: [create, get, patch, delete]
  # Kueue says in a Workload why a job waits.
  - apiGroups: [kueue.x-k8s.io]
    resources: [workloads]
    verbs: [list]
  # The workers of an Indexed Job find each other through a Service.
  - apiGroups: [""]
    resources: [services]
    verbs: [create]
  # Following pods, and saying why one does not start.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # A pod on a lost node must be removed before its controller replaces it.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch, delete]
  - apiGroups: [""]
    resources: [pods/log]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
  # Workers stop when their run has ended. A detached sweep starts and stops its trials.
  - apiGroups: [argoproj.io]
    resources: [workflows]
    verbs: [create, get, delete]
  - apiGroups: [""]
    resources: [configmaps, persistentvolumeclaims]
    verbs: [create]
  # Argo's executor, which KFP uses too, reports each step's outcome.
  - apiGroups: [argoproj.io]
    resources: [workflowtaskresults]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kale
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: kale
subjects:
  - kind: ServiceAccount
    name: kale
