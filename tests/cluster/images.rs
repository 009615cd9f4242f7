//! Images that a real registry accepts and a real kubelet runs.

use std::fs;
use std::path::PathBuf;

use kale_engines::image::Image;
use kale_engines::settings::{Architecture, Registry};
use serde_json::json;
use tempfile::TempDir;

use crate::cluster::{self, Namespace, PRIVATE_REGISTRY, REGISTRY};

/// A static program that can inspect its container.
fn busybox() -> PathBuf {
    cluster::state().join("base/bin/busybox")
}

/// A part of the registry that no other test has pushed to.
fn registry_of(namespace: &Namespace) -> Registry {
    let prefix = format!("{REGISTRY}/{}", namespace.name);
    Registry { prefix, plain_http: true, ..Registry::default() }
}

fn image(name: &str) -> Image {
    Image::new(name, Architecture::HOST)
}

#[tokio::test]
async fn a_pod_runs_the_image_and_an_edit_uploads_one_layer() {
    let (namespace, folder) = (Namespace::empty("image"), TempDir::new().unwrap());
    let (registry, data) = (registry_of(&namespace), folder.path().join("data.txt"));
    let image = image("app").file("/bin/busybox", busybox()).data("/kale/work/in/data.txt", &data);
    fs::write(&data, "first\n").unwrap();
    let first = image.push(&registry).await.unwrap();
    assert_eq!(first.uploaded, first.size);
    let again = image.push(&registry).await.unwrap();
    assert_eq!((again.reference, again.uploaded), (first.reference, 0));

    fs::write(&data, "second\n").unwrap();
    let edited = image.push(&registry).await.unwrap();
    assert!((1..1000).contains(&edited.uploaded), "{edited:?}");
    assert!(edited.reference.starts_with(&format!("{}/app@sha256:", registry.prefix)));

    let script = "busybox id; pwd; busybox cat in/data.txt; busybox touch new in/new /tmp/new
        busybox head -n 1 /etc/ssl/certs/ca-certificates.crt";
    let container =
        json!({"name": "main", "image": edited.reference, "args": ["sh", "-ec", script]});
    let spec = json!({"securityContext": {"runAsNonRoot": true}, "containers": [container]});
    assert_eq!(
        namespace.run_pod("app", spec),
        "uid=65532(kale) gid=65532(kale) groups=65532(kale)\n/kale/work\nsecond\n-----BEGIN CERTIFICATE-----\n"
    );
}

#[tokio::test]
async fn a_layer_goes_on_a_base() {
    let (namespace, folder) = (Namespace::empty("base"), TempDir::new().unwrap());
    let (registry, script) = (registry_of(&namespace), folder.path().join("script"));
    let base = image("base").file("/bin/busybox", busybox()).push(&registry).await.unwrap();
    fs::write(&script, "#!/bin/busybox sh\necho on a base\n").unwrap();
    let on_base = image("app").base(&base.reference).file("/kale/program", &script);
    let pushed = on_base.push(&registry).await.unwrap();
    assert!(pushed.size > base.size && pushed.uploaded < 1000, "{pushed:?}");
    let spec = json!({"containers": [{"name": "main", "image": pushed.reference}]});
    assert_eq!(namespace.run_pod("app", spec), "on a base\n");

    let other = match Architecture::HOST {
        Architecture::Amd64 => Architecture::Arm64,
        Architecture::Arm64 => Architecture::Amd64,
    };
    let error = Image::new("app", other).base(&base.reference).push(&registry).await.unwrap_err();
    assert!(error.to_string().contains(&format!("is not built for linux/{other}")), "{error}");
    let error =
        image("app").base(&format!("{REGISTRY}/absent:1")).push(&registry).await.unwrap_err();
    assert!(error.to_string().contains("does not have it"), "{error}");
}

#[tokio::test]
async fn each_fault_of_a_registry_names_its_cure() {
    let ca = Some(cluster::ca_file());
    for (host, ca, cure) in [
        (REGISTRY, None, "set `registry_plain_http = true`"),
        (PRIVATE_REGISTRY, None, "set `registry_ca`"),
        (PRIVATE_REGISTRY, ca, "run `docker login 10.244.0.1:5443`"),
    ] {
        let registry = Registry { prefix: host.into(), ca, ..Registry::default() };
        let error = image("app").push(&registry).await.unwrap_err().to_string();
        assert!(error.contains(cure), "{error}");
    }
}

#[tokio::test]
async fn a_base_whose_user_has_a_name_runs_as_non_root() {
    let (namespace, folder) = (Namespace::empty("user"), TempDir::new().unwrap());
    let root = folder.path().join("root");
    fs::create_dir_all(root.join("etc")).unwrap();
    fs::write(root.join("etc/passwd"), "root:x:0:0::/:\njovyan:x:1000:100::/:\n").unwrap();
    let base = format!("{REGISTRY}/{}/named:1", namespace.name);
    cluster::push_image(&base, &root, "jovyan");

    let on_base = image("app").base(&base).file("/bin/busybox", busybox());
    let pushed = on_base.push(&registry_of(&namespace)).await.unwrap();
    let container = json!({"name": "main", "image": pushed.reference, "args": ["id"]});
    let spec = json!({"securityContext": {"runAsNonRoot": true}, "containers": [container]});
    assert!(namespace.run_pod("app", spec).starts_with("uid=1000(jovyan) gid=100"));
}
