//! The script with which a pod loads its layers, run on this machine against the real S3 server.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::Command;

use kale_engines::cluster::open_store;
use kale_engines::image::{Image, Repository};
use kale_engines::settings::{Architecture, Settings};
use kale_pod::layers::{self, CA_VARIABLE, FOLDER, INDEX_VARIABLE};
use tempfile::TempDir;

use crate::cluster::profile::notebook_pod::BASE_TOOLS;
use crate::cluster::{self, Namespace, S3_ENDPOINT, S3_KEYS, S3_TLS_ENDPOINT};
use crate::support::Done;

/// An image in the store, and the variables of its pods.
struct Published {
    settings: Settings,
    variables: Vec<(&'static str, String)>,
}

async fn publish(namespace: &Namespace, endpoint: &str) -> Published {
    let (folder, ca) = (TempDir::new().unwrap(), cluster::ca_file());
    let store = namespace.s3_settings().into_iter().find(|it| it.0 == "KALE_STORE").unwrap().1;
    let flags = [
        ("namespace", &*namespace.name),
        ("store", &store),
        ("s3_endpoint", endpoint),
        ("s3_ca", ca.to_str().unwrap()),
        ("s3_secret", "s3"),
        ("pod_image", "debian:12"),
    ];
    let settings = Settings::load(folder.path(), &flags.map(|(key, it)| (key, it.into()))).unwrap();
    let (program, data) = (folder.path().join("program"), folder.path().join("data"));
    fs::write(&program, "#!/bin/sh\ncat ../inputs/a; printf '%s|' \"$host\" \"$@\" *; : >left")
        .unwrap();
    fs::write(&data, "data|").unwrap();
    let image = Image::new("a", Architecture::HOST).data("/kale/inputs/a", data);
    let repository = Repository::open(&settings).await.unwrap();
    let pushed = repository.publish(&image.file("/kale/program", program)).await.unwrap();
    let mut variables = repository.pod_variables().unwrap();
    variables.extend([
        (INDEX_VARIABLE, layers::split(&pushed.reference).1.unwrap().into()),
        ("KALE_S3_ACCESS_KEY_ID", S3_KEYS.0.into()),
        ("KALE_S3_SECRET_ACCESS_KEY", format!("{}\n", S3_KEYS.1)),
        ("host", "the user's".into()),
    ]);
    Published { settings, variables }
}

impl Published {
    /// Runs the loader in `root`, with only `tools` on its `PATH`, and with some `changed` variables.
    fn load_in(&self, root: &Path, tools: &str, changed: &[(&str, &str)]) -> Done {
        let bin = TempDir::new().unwrap();
        for tool in tools.split(' ') {
            let paths = ["/usr/bin", "/bin"].map(|folder| Path::new(folder).join(tool));
            symlink(paths.iter().find(|it| it.exists()).unwrap(), bin.path().join(tool)).unwrap();
        }
        let words = layers::loader(root.to_str().unwrap());
        let mut command = Command::new(&words[0]);
        command.args(&words[1..]).arg(root.join("program")).args(["a b", "$HOME"]);
        command.env_clear().env("PATH", bin.path()).envs(self.variables.clone());
        let done = Done::of(command.envs(changed.iter().copied()).output().unwrap());
        assert!(
            !done.stderr.contains(S3_KEYS.0) && !done.stderr.contains(S3_KEYS.1),
            "{}",
            done.stderr
        );
        done
    }

    fn load(&self, tools: &str, changed: &[(&str, &str)]) -> Done {
        self.load_in(TempDir::new().unwrap().path(), tools, changed)
    }
}

const OUTPUT: &str = "data|the user's|a b|$HOME|*|";

#[tokio::test]
async fn it_loads_with_curl_and_without_with_tls_and_without() {
    let namespace = Namespace::empty("loader");
    let (plain, tls) =
        (publish(&namespace, S3_ENDPOINT).await, publish(&namespace, S3_TLS_ENDPOINT).await);
    let [curl, openssl] = ["curl", "openssl"].map(|tool| format!("{BASE_TOOLS} {tool}"));
    for (image, tools) in [(&plain, BASE_TOOLS), (&plain, &curl), (&tls, &curl), (&tls, &openssl)] {
        assert_eq!(image.load(tools, &[]).success().stdout, OUTPUT, "{tools}");
    }
    for tools in [&curl, &openssl] {
        tls.load(tools, &[(CA_VARIABLE, "")]).failure(&["is not trusted", "set `s3_ca`"]);
    }
    tls.load(BASE_TOOLS, &[]).failure(&["has no curl, nor openssl", "set `registry`"]);
    plain.load(&BASE_TOOLS.replace(" tar", ""), &[]).failure(&["image has no tar"]);

    // A restarted container needs no store, and does not see what it has left behind.
    let root = TempDir::new().unwrap();
    for changed in [&[][..], &[("KALE_S3_SECRET_ACCESS_KEY", "wrong")]] {
        assert_eq!(plain.load_in(root.path(), &curl, changed).success().stdout, OUTPUT);
    }
}

#[tokio::test]
async fn wrong_keys_and_a_damaged_or_missing_layer_are_named() {
    let namespace = Namespace::empty("damage");
    let image = publish(&namespace, S3_ENDPOINT).await;
    for tools in [BASE_TOOLS, &format!("{BASE_TOOLS} curl")] {
        let refused = image.load(tools, &[("KALE_S3_SECRET_ACCESS_KEY", "wrong")]);
        refused.failure(&["(SignatureDoesNotMatch); check the keys in `s3_secret`"]);
    }
    image.load(BASE_TOOLS, &[(INDEX_VARIABLE, "00")]).failure(&["layers/00 does not exist"]);

    let store = open_store(&image.settings).await.unwrap().unwrap();
    let mut keys = store.list(FOLDER).unwrap().into_iter();
    let is_archive =
        |key: &String| store.read_bytes(key).unwrap().unwrap().starts_with(&[0x1f, 0x8b]);
    let key = keys.find(is_archive).unwrap();
    store.write_bytes(&key, b"other").unwrap();
    let refused =
        image.load(BASE_TOOLS, &[]).failure(&[&format!("{key} is damaged; run the notebook")]);
    assert_eq!(refused.stdout, "");
    assert_eq!(
        publish(&namespace, S3_ENDPOINT).await.load(BASE_TOOLS, &[]).success().stdout,
        OUTPUT
    );
}
