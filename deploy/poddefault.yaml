# Lets a Kubeflow notebook use `--on kfp`. A cluster administrator applies this file, which
# `kale-rs init --pod-default` prints, to the profile's namespace:
#
#   kubectl apply -n NAMESPACE -f poddefault.yaml
#
# The user then ticks its description under Configurations when creating a notebook.
apiVersion: kubeflow.org/v1alpha1
kind: PodDefault
metadata:
  name: access-ml-pipeline
spec:
  desc: A token for Kubeflow Pipelines
  selector:
    matchLabels: {access-ml-pipeline: "true"}
  volumes:
    - name: kfp-token
      projected:
        sources:
          - serviceAccountToken: {audience: pipelines.kubeflow.org, expirationSeconds: 7200, path: token}
  volumeMounts:
    - {name: kfp-token, mountPath: /var/run/secrets/kubeflow/pipelines, readOnly: true}
