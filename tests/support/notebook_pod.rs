//! Images of Debian's own programs, and a notebook's pod in a stock profile.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use serde_json::json;
use tempfile::TempDir;

use super::{ACCOUNT, Profile};
use crate::cluster::{repository, script};
use crate::support::{Done, python};

/// What the loader uses of Debian's and Ubuntu's base images.
pub const BASE_TOOLS: &str = "bash cat date gzip mkdir mv od rm sha256sum sleep tar timeout tr";

/// Has [`BASE_TOOLS`] and no curl, and runs as root, as `debian`, `python` and `nvidia/cuda` do.
pub static SLIM_IMAGE: LazyLock<String> =
    LazyLock::new(|| load_image("localhost/slim:test", &format!("sh {BASE_TOOLS}"), |_| {}));

/// Loads the image `name` on both nodes, and in no registry. It holds what `fill` puts in its root,
/// and this machine's `programs` with their libraries.
pub fn load_image(name: &str, programs: &str, fill: impl FnOnce(&Path)) -> String {
    const COPY: &str = r#"mkdir -p "$0/bin" "$0/tmp"; chmod 755 "$0"; chmod 1777 "$0/tmp"
        for name in $1; do
            path=$(PATH=/usr/bin:/bin command -v "$name")
            cp -L --remove-destination "$path" "$0/bin"
            ldd "$path" | grep -o '/[^ ]*' | xargs cp -L --remove-destination --parents -t "$0"
        done"#;
    let root = TempDir::new().unwrap();
    fill(root.path());
    let copied = Command::new("sh").args(["-ec", COPY]).arg(root.path()).arg(programs).status();
    assert!(copied.unwrap().success() && script(&["image", name, root.path().to_str().unwrap()]));
    name.into()
}

/// A running pod with the profile's account, and with no settings, kubeconfig or registry login.
///
/// A real notebook's image would hold the toolchain and JupyterLab. This pod mounts this machine's,
/// with the warm build caches, so it runs as root and is admitted as an exception.
pub struct NotebookPod<'a> {
    profile: &'a Profile,
    home: TempDir,
}

impl<'a> NotebookPod<'a> {
    pub const NAME: &'static str = "rust-0";
    pub const IMAGE: &'static str = "localhost/notebook:test";

    pub fn start(profile: &'a Profile) -> NotebookPod<'a> {
        load_image(Self::IMAGE, &format!("sh curl {BASE_TOOLS}"), |root| {
            std::fs::create_dir(root.join("etc")).unwrap();
            std::fs::write(root.join("etc/passwd"), "root:x:0:0::/:/bin/sh\n").unwrap();
        });
        let home = TempDir::new().unwrap();
        let own = |name, default| {
            let default = || std::env::home_dir().unwrap().join(default).into();
            PathBuf::from(std::env::var_os(name).unwrap_or_else(default))
        };
        let programs = Path::new(env!("CARGO_BIN_EXE_kale-rs")).parent().unwrap();
        let mut variables = vec![
            ("HOME", home.path().into()),
            ("CARGO_HOME", own("CARGO_HOME", ".cargo")),
            ("RUSTUP_HOME", own("RUSTUP_HOME", ".rustup")),
            ("KALE_CACHE_DIR", own("KALE_CACHE_DIR", ".cache/kale-rs")),
            ("CARGO_TARGET_DIR", programs.parent().unwrap().into()),
        ];
        variables.extend(std::env::var_os("KALE_DATA_DIR").map(|it| ("KALE_DATA_DIR", it.into())));
        let prefixes = python()
            .args(["-c", "import sys; print(sys.prefix, sys.base_prefix, sep='\\n')"])
            .output();
        let prefixes = String::from_utf8(prefixes.unwrap().stdout).unwrap();
        let system = [
            "/usr",
            "/bin",
            "/lib",
            "/etc/alternatives",
            "/etc/chromium.d",
            "/etc/fonts",
            "/etc/ssl",
        ];
        let mut folders = Vec::from_iter(prefixes.lines().chain(system).map(PathBuf::from));
        let path =
            [&folders[0].join("bin"), &variables[1].1.join("bin"), programs, "/usr/bin".as_ref()];
        let path = std::env::join_paths::<_, &Path>(path).unwrap();
        folders.extend(
            variables.iter().map(|(_, folder)| folder.clone()).chain([repository().into()]),
        );
        folders.retain(|folder| folder.exists());
        folders.sort();
        folders.dedup();
        variables.extend([("PATH", path.into()), ("CARGO_NET_OFFLINE", "true".into())]);
        variables.push(("PYTHONDONTWRITEBYTECODE", "1".into()));

        let folders =
            || folders.iter().enumerate().map(|(index, path)| (format!("v{index}"), path));
        let container = json!({
            "name": "rust", "image": Self::IMAGE, "command": ["sleep", "7200"], "workingDir": home.path(),
            "env": Vec::from_iter(variables.iter().map(|(name, value)| json!({"name": name, "value": value}))),
            "volumeMounts": Vec::from_iter(folders().map(|(name, path)| json!({"name": name, "mountPath": path}))),
            "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"cpu": "8", "memory": "16Gi"}},
        });
        let volumes =
            folders().map(|(name, path)| json!({"name": name, "hostPath": {"path": path}}));
        profile.enforce("privileged");
        let pod = json!({
            "apiVersion": "v1", "kind": "Pod",
            "metadata": {"name": Self::NAME, "labels": {"notebook-name": "rust"}},
            "spec": {
                "serviceAccountName": ACCOUNT, "terminationGracePeriodSeconds": 0,
                "containers": [container], "volumes": Vec::from_iter(volumes),
            },
        });
        profile.wait_until("the pod is admitted", || profile.try_apply(&pod).status.success());
        profile.enforce("restricted");
        profile.wait_until("the notebook's pod runs", || {
            profile.get(&format!("pod/{}", Self::NAME))["status"]["phase"] == "Running"
        });
        NotebookPod { profile, home }
    }

    /// A file in the pod's home, which is its working directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.home.path().join(name)
    }

    /// Runs a command to its end, as in the notebook's terminal.
    pub fn run(&self, words: &[&str]) -> Done {
        Done::of(self.profile.try_kubectl([&["exec", Self::NAME, "--"], words].concat()))
    }
}

impl Done {
    pub fn of(Output { status, stdout, stderr }: Output) -> Done {
        let [stdout, stderr] = [stdout, stderr].map(|it| String::from_utf8_lossy(&it).into_owned());
        Done { status, stdout, stderr }
    }
}
