//! The cluster that `tests/cluster/cluster.sh` starts, and a namespace in it for each test.

#![allow(dead_code, reason = "each test uses its own part")]

#[path = "cluster_changes.rs"]
pub mod changes;
#[path = "profile.rs"]
pub mod profile;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

/// The nodes' names, which are also their labels `kubernetes.io/hostname`.
pub const NODES: [&str; 2] = ["node", "node-2"];
/// A registry over plain HTTP that anyone may use.
pub const REGISTRY: &str = "10.244.0.1:5000";
/// [`REGISTRY`] with its port spelt differently, so that the node wrongly expects TLS.
pub const UNPULLABLE_REGISTRY: &str = "10.244.0.1:05000";
/// A registry whose certificate is signed by [`ca_file`], and which requires [`REGISTRY_LOGIN`].
pub const PRIVATE_REGISTRY: &str = "10.244.0.1:5443";
pub const REGISTRY_LOGIN: (&str, &str) = ("kale", "test-password");
/// An S3 server that has the bucket `kale`.
pub const S3_ENDPOINT: &str = "http://10.244.0.1:8333";
/// The same server with a certificate that is signed by [`ca_file`].
pub const S3_TLS_ENDPOINT: &str = "https://10.244.0.1:8334";
pub const S3_KEYS: (&str, &str) = ("test-id", "test-key");
/// Busybox and the C runtime. The nodes have it; no registry does.
pub const BASE_IMAGE: &str = "localhost/base:test";
/// Busybox with Debian's Open MPI and OpenSSH.
pub const MPI_IMAGE: &str = "10.244.0.1:5000/bases/openmpi:test";

/// Long enough for a busy machine.
const TIMEOUT: Duration = Duration::from_secs(300);

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The cluster's state. Outside `cluster.sh exec` this panics, so no other cluster is touched.
pub fn state() -> PathBuf {
    let state = std::env::var_os("KALE_CLUSTER_DIR").map(|dir| Path::new(&dir).join("run"));
    let kubeconfig = std::env::var_os("KUBECONFIG").map(PathBuf::from);
    state
        .filter(|state| Some(state.join("kubeconfig")) == kubeconfig)
        .expect("these tests run only through `scripts/test cluster`")
}

pub fn ca_file() -> PathBuf {
    state().join("ca.crt")
}

/// Whether `tfjobs` or `workflows` are run by a stand-in, and not by their real controller.
pub fn uses_stand_in(resource: &str) -> bool {
    let names = std::fs::read_to_string(state().join("stand-ins")).unwrap();
    names.lines().any(|name| name == resource)
}

/// Kills a daemon, such as `kube-apiserver`, which then restarts. This affects every running test.
pub fn restart(daemon: &str) {
    assert!(script(&["restart", daemon]));
}

/// Pushes the directory `root` as an image of [`REGISTRY`] that runs as `user`, which may be empty.
pub fn push_image(name: &str, root: &Path, user: &str) {
    assert!(script(&["push", name, root.to_str().unwrap(), user]));
}

/// Whether `cluster.sh` succeeds with these arguments.
fn script(args: &[&str]) -> bool {
    state();
    let script = repository().join("tests/cluster/cluster.sh");
    Command::new(script).args(args).status().unwrap().success()
}

/// kubectl as the cluster's administrator.
fn kubectl() -> Command {
    let mut command = Command::new("kubectl");
    command.arg("--kubeconfig").arg(state().join("kubeconfig"));
    command
}

/// Whether the files of Kubeflow 26.03 are available. If not, reports `what` as skipped.
fn has_stock_files(what: &str) -> bool {
    let shared = std::env::var_os("KALE_TEST_SHARED");
    let has = shared.is_some_and(|at| Path::new(&at).join("cluster/kubeflow-26.03").is_dir());
    if !has {
        crate::support::skipped(&format!("{what}: Kubeflow 26.03 is not in KALE_TEST_SHARED"));
    }
    has
}

/// A namespace with the permissions of `deploy/rbac.yaml` and the claim `kale-store`.
///
/// It is deleted when dropped. If the test failed, its objects and logs are printed first.
pub struct Namespace {
    pub name: String,
}

impl Namespace {
    pub fn new(label: &str) -> Self {
        let namespace = Self::empty(label);
        let rbac = repository().join("deploy/rbac.yaml");
        namespace.kubectl(["apply", "-f", rbac.to_str().unwrap()]);
        namespace.add_claim("kale-store", "shared", "ReadWriteMany");
        namespace
    }

    /// A plain namespace, with no added permissions or claims.
    pub fn empty(label: &str) -> Self {
        static COUNT: AtomicU32 = AtomicU32::new(0);
        let (process, count) = (std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let namespace = Self { name: format!("{}-{process}-{count}", label.replace('_', "-")) };
        namespace.kubectl(["create", "namespace", &namespace.name]);
        namespace.wait_until("the default service account exists", || {
            namespace.try_kubectl(["get", "serviceaccount/default"]).status.success()
        });
        namespace
    }

    /// The variables that send a run here, with the claim as its store.
    pub fn settings(&self) -> Vec<(&'static str, String)> {
        vec![
            ("KUBECONFIG", state().join("kubeconfig").display().to_string()),
            ("KALE_NAMESPACE", self.name.clone()),
            ("KALE_SERVICE_ACCOUNT", "kale".into()),
            ("KALE_REGISTRY", format!("{REGISTRY}/test")),
            ("KALE_REGISTRY_PLAIN_HTTP", "true".into()),
            ("KALE_STORE", "pvc://kale-store".into()),
        ]
    }

    /// As [`Self::settings`] but with a store in S3, whose secret this creates.
    pub fn s3_settings(&self) -> Vec<(&'static str, String)> {
        self.apply(&json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s3"},
            "stringData": {"AWS_ACCESS_KEY_ID": S3_KEYS.0, "AWS_SECRET_ACCESS_KEY": S3_KEYS.1},
        }));
        let mut settings = self.settings();
        settings.retain(|(name, _)| *name != "KALE_STORE");
        settings.push(("KALE_STORE", format!("s3://kale/{}", self.name)));
        settings
            .extend([("KALE_S3_ENDPOINT", S3_ENDPOINT.into()), ("KALE_S3_SECRET", "s3".into())]);
        settings
    }

    /// Adds a claim. The class `shared` binds at once, in any mode. The class `local` binds when a
    /// pod is scheduled, to that pod's node, and only as `ReadWriteOnce`. A `local` volume's top
    /// directory is owned by root, with the mode 0755.
    pub fn add_claim(&self, name: &str, class: &str, mode: &str) {
        self.apply(&json!({
            "apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": name},
            "spec": {
                "storageClassName": class, "accessModes": [mode],
                "resources": {"requests": {"storage": "1Gi"}},
            },
        }));
    }

    pub fn add_local_claim(&self, name: &str) {
        self.add_claim(name, "local", "ReadWriteOnce");
    }

    /// From now on, pods must meet this level of Pod Security: `restricted` or `baseline`.
    pub fn enforce(&self, level: &str) {
        let label = format!("pod-security.kubernetes.io/enforce={level}");
        self.kubectl(["label", "--overwrite", "namespace", &self.name, &label]);
    }

    /// Caps the sums of the pods' requests and of their limits, so each container must state both.
    /// A second call replaces the first.
    pub fn set_quota(&self, cpu: &str, memory: &str) {
        let hard = json!({
            "requests.cpu": cpu, "limits.cpu": cpu,
            "requests.memory": memory, "limits.memory": memory,
        });
        self.apply(&json!({
            "apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "kf-resource-quota"},
            "spec": {"hard": hard},
        }));
        self.wait_until("the quota is in force", || {
            let quota = self.get("resourcequota/kf-resource-quota");
            quota["status"]["hard"] == quota["spec"]["hard"] && quota["status"]["used"].is_object()
        });
    }

    /// Makes Argo's stand-in treat this namespace as the controller bundled with this KFP version
    /// would. Runs of KFP's stand-in get their server's version without this call.
    pub fn use_argo_of_kfp(&self, version: &str) {
        self.annotate(&format!("kale.test/kfp-version={version}"));
    }

    /// Changes the configuration of Argo's stand-in for this namespace. As in the real controller's
    /// ConfigMap, `config` may have `executor`, `mainContainer` and `workflowDefaults`.
    pub fn configure_argo(&self, config: &Value) {
        self.annotate(&format!("kale.test/argo-config={config}"));
    }

    /// Sets resources for Argo's own containers, which have none in any release. An administrator
    /// must do this before any KFP run can start under a quota.
    pub fn give_argo_resources(&self) {
        let resources = json!({
            "requests": {"cpu": "10m", "memory": "16Mi"},
            "limits": {"cpu": "500m", "memory": "128Mi"},
        });
        self.configure_argo(&json!({"executor": {"resources": resources}}));
    }

    fn annotate(&self, annotation: &str) {
        self.kubectl(["annotate", "--overwrite", "namespace", &self.name, annotation]);
    }

    /// The local directory that a claim is bound to.
    pub fn folder_of(&self, claim: &str) -> PathBuf {
        let volume = || self.get(&format!("pvc/{claim}"))["spec"]["volumeName"].clone();
        self.wait_until("the claim is bound", || volume().is_string());
        state().join("volumes").join(volume().as_str().unwrap())
    }

    fn command<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Command {
        let mut command = kubectl();
        command.args(["--namespace", &self.name]).args(args);
        command
    }

    pub fn try_kubectl<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> Output {
        self.command(args).output().unwrap()
    }

    /// Runs kubectl, which must succeed, and returns its output.
    pub fn kubectl<'a>(&self, args: impl IntoIterator<Item = &'a str>) -> String {
        stdout_of(self.try_kubectl(args))
    }

    /// One object (`pod/NAME`), or a list with `items` (`pods`).
    pub fn get(&self, what: &str) -> Value {
        serde_json::from_str(&self.kubectl(["get", what, "--output=json"])).unwrap()
    }

    /// Creates or changes an object, which is validated strictly.
    pub fn apply(&self, object: &Value) {
        stdout_of(self.try_apply(object));
    }

    pub fn try_apply(&self, object: &Value) -> Output {
        let mut command = self.command(["apply", "--server-side", "--validate=strict", "-f", "-"]);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut kubectl = command.spawn().unwrap();
        kubectl.stdin.take().unwrap().write_all(object.to_string().as_bytes()).unwrap();
        kubectl.wait_with_output().unwrap()
    }

    /// Runs a pod with the given spec until it succeeds, and returns its log.
    pub fn run_pod(&self, name: &str, mut spec: Value) -> String {
        spec["restartPolicy"] = "Never".into();
        self.apply(
            &json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}),
        );
        self.wait_until("the pod has succeeded", || {
            let phase = &self.get(&format!("pod/{name}"))["status"]["phase"];
            assert_ne!(phase, "Failed");
            phase == "Succeeded"
        });
        self.kubectl(["logs", name])
    }

    /// Polls `holds` until it returns true, and fails the test after five minutes.
    pub fn wait_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let (start, mut pause) = (Instant::now(), Duration::from_millis(250));
        while !holds() {
            assert!(start.elapsed() < TIMEOUT, "timed out waiting until {what}");
            std::thread::sleep(pause);
            pause = Duration::from_secs(1).min(pause * 2);
        }
    }

    pub fn wait_until_nothing_is_left(&self) {
        self.wait_until("nothing is left", || self.leftovers().is_empty());
    }

    /// What a run could leave behind, each as `KIND/NAME`.
    pub fn leftovers(&self) -> Vec<String> {
        let kinds = with_operator_kinds(
            "pods,services,jobs,trainjobs,trainingruntimes,workflows,configmaps,persistentvolumeclaims",
        );
        let own = ["configmap/kube-root-ca.crt", "persistentvolumeclaim/kale-store"];
        let found = self.kubectl(["get", &kinds, "--output=name"]);
        found.lines().filter(|name| !own.contains(name)).map(str::to_owned).collect()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        let show = |args: &[&str]| {
            let text = self.try_kubectl(args.iter().copied()).stdout;
            eprintln!("$ kubectl {}\n{}", args.join(" "), String::from_utf8_lossy(&text));
        };
        if std::thread::panicking() {
            show(&[
                "get",
                "--output=wide",
                &with_operator_kinds("pods,jobs,trainjobs,workflows,pvc"),
            ]);
            show(&["get", "events", "--field-selector=type=Warning"]);
            show(&["logs", "--selector=!absent", "--all-containers", "--prefix", "--tail=30"]);
        }
        self.try_kubectl(["delete", "namespace", &self.name, "--wait=false"]);
    }
}

/// `kinds`, plus the Training Operator's kinds if that operator is installed now.
fn with_operator_kinds(kinds: &str) -> String {
    let is_newest =
        std::fs::read_to_string(state().join("release")).is_ok_and(|it| it == "newest\n");
    if is_newest { format!("{kinds},tfjobs,pytorchjobs") } else { kinds.into() }
}

fn stdout_of(output: Output) -> String {
    assert!(output.status.success(), "kubectl: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
