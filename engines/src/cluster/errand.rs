//! The pod in which the notebook's program does something other than run cells.

use kale_compiler::manifest::{CONTAINER, PROGRAM, Target};
use kale_pod::conventions::ISTIO_INJECTION;
use serde_json::{Value, json};

/// What such a pod does. It is small, and has the least rights.
pub(super) struct Errand<'a> {
    /// The program's mode.
    pub mode: &'a str,
    pub args: &'a [&'a str],
    pub variable: Option<(&'a str, &'a str)>,
    /// Where its one volume is mounted.
    pub mount_path: &'a str,
    /// The source of that volume, such as `{"configMap": …}`.
    pub volume: Value,
}

impl Errand<'_> {
    /// The template of its pod, which takes only its image, identity and nodes from `target`.
    pub fn template(mut self, target: &Target) -> Value {
        self.volume["name"] = self.mode.into();
        let no_sidecar = json!({ISTIO_INJECTION: "false"});
        let pull_secrets = target.pull_secrets.iter().map(|name| json!({"name": name}));
        let env = self.variable.map(|(name, value)| json!({"name": name, "value": value}));
        let container = json!({
            "name": CONTAINER,
            "image": target.image,
            "command": [PROGRAM, self.mode],
            "args": self.args,
            "env": Vec::from_iter(env),
            "volumeMounts": [{"name": self.mode, "mountPath": self.mount_path}],
            // A namespace with a quota refuses a pod that states none.
            "resources": {
                "requests": {"cpu": "10m", "memory": "32Mi"},
                "limits": {"cpu": "500m", "memory": "256Mi"},
            },
            "securityContext": {
                "runAsNonRoot": true,
                "allowPrivilegeEscalation": false,
                "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        });
        json!({
            "metadata": {"labels": no_sidecar, "annotations": no_sidecar},
            "spec": {
                "restartPolicy": "Never",
                "terminationGracePeriodSeconds": 1,
                "serviceAccountName": target.service_account,
                "imagePullSecrets": Vec::from_iter(pull_secrets),
                "nodeSelector": target.node_selector,
                "containers": [container],
                "volumes": [self.volume],
            },
        })
    }
}
