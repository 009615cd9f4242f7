//! Stores in other clouds: Azure's on Microsoft's emulator Azurite, and Google's on a stand-in.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use kale_core::storage::Storage;
use kale_s3::{Bucket, Cloud, CloudAccess};
use serde_json::json;
use tempfile::TempDir;

use crate::cluster::{self, Namespace};
use crate::s3::{check_a_large_blob, check_small_blobs};
use crate::support::{Project, is_full, of_steps, python, repository, skipped};

/// The address at which pods reach this machine.
const HOST: &str = "10.244.0.1";
const AZURE_KEY: &str = "dGVzdC1rZXk=";

/// A server that has the bucket `kale`.
struct Server {
    process: Child,
    scheme: &'static str,
    access: CloudAccess,
    _folder: TempDir,
}

impl Server {
    /// Waits for the first URL that `command` prints.
    fn start(command: &mut Command, cloud: Cloud, folder: TempDir) -> Server {
        cluster::state();
        let mut process = command.current_dir(&folder).stdout(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(process.stdout.as_mut().unwrap()).lines();
        let url = |line: String| Some(line[line.find("http://")?..].to_owned());
        let url = lines.find_map(|line| url(line.unwrap())).expect("the server has started");
        let (scheme, endpoint, account, key) = match cloud {
            Cloud::Google => {
                ("gs", url, None, fs::read_to_string(folder.path().join("key")).unwrap())
            }
            Cloud::Azure => ("az", url + "/team", Some("team".into()), AZURE_KEY.into()),
        };
        let (endpoint, key) = (Some(endpoint), Some(key));
        let access =
            CloudAccess { cloud, endpoint, account, ca: None, key, machine_credentials: false };
        Server { process, scheme, access, _folder: folder }
    }

    fn google() -> Server {
        let mut command = python();
        command.arg(repository().join("tests/stand_ins/gcs_server.py")).args([HOST, "key"]);
        Server::start(&mut command, Cloud::Google, TempDir::new().unwrap())
    }

    fn azure() -> Option<Server> {
        let Some(packages) = env::var_os("KALE_TEST_AZURITE").map(PathBuf::from) else {
            skipped("a store on Azure: `scripts/test full` installs Azurite, with npm");
            return None;
        };
        let mut command = Command::new(packages.join(".bin/azurite-blob"));
        command.args(["--blobHost", HOST, "--blobPort", "0", "--silent", "--disableTelemetry"]);
        command.env("AZURITE_ACCOUNTS", format!("team:{AZURE_KEY}"));
        let server = Server::start(&mut command, Cloud::Azure, TempDir::new().unwrap());
        let script = "const { ContainerClient, StorageSharedKeyCredential: Key } = require('@azure/storage-blob');
            new ContainerClient(process.argv[1] + '/kale', new Key('team', process.argv[2])).create()";
        let mut create = Command::new("node");
        create.args(["-e", script, server.access.endpoint.as_ref()?, AZURE_KEY]);
        assert!(create.env("NODE_PATH", packages).status().unwrap().success());
        Some(server)
    }

    fn open(&self, place: &str, key: &Option<String>) -> Bucket {
        let access = CloudAccess { key: key.clone(), ..self.access.clone() };
        Bucket::open_in_cloud(&format!("{}://{place}", self.scheme), &access).unwrap()
    }

    fn check_blobs(&self, wrong_key: Option<String>) {
        let key = &self.access.key;
        check_small_blobs(&self.open("kale/small", key));
        check_a_large_blob(&self.open("kale/large/deep", key));
        for (store, cause) in [
            (self.open("kale", &wrong_key), "the bucket kale: the server refused the keys"),
            (self.open("absent", key), "the bucket absent: it does not exist"),
        ] {
            for error in [store.read_bytes("a").unwrap_err(), store.list("a").unwrap_err()] {
                assert!(error.to_string().starts_with(cause), "{error}");
            }
        }
    }

    /// `settings` start with the cloud's prefix, and `name` is the key's default name in a secret.
    fn check_a_run(&self, name: &str, settings: [&'static str; 2]) {
        let namespace = Namespace::new(self.scheme);
        namespace.apply(&json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "cloud"},
            "stringData": {name: self.access.key},
        }));
        let work = "fn work(worker: &mut kale::train::Worker) -> Result<usize, String> { Ok(worker.size()) }";
        let job = "let size = kale::distribute_fn(work).workers(2).start()?.wait()?;";
        let read = r#"print!("{size} {}", std::fs::read_to_string("in.txt")?);"#;
        let project = Project::new(&[("functions", work), ("step:a", job), ("step:b", read)])
            .with_file("in.txt", "sent")
            .with_variables(namespace.settings())
            .with_variables([
                ("KALE_STORE", format!("{}://kale/team", self.scheme)),
                ("KALE_AZURE_ACCOUNT", "team".into()),
                (settings[0], self.access.endpoint.clone().unwrap()),
            ]);
        project.kale(&["doctor"]).failure(&["pods have no key"]);

        let project = project.with_variables([(settings[1], "cloud".into())]);
        project.kale(&["doctor"]).success().says(&["can be written and read"]);
        let run =
            project.kale(&["run", "nb.ipynb", "--json", "--on", "kubernetes"]).success().json();
        assert_eq!(of_steps(&run, "stdout"), json!(["", "2 sent"]));
        let size = project.kale(&["runs", "get", "nb.ipynb", "size", "-o", "-"]).success();
        assert_eq!(size.stdout.trim(), "2");
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[test]
fn a_store_on_google_cloud_storage() {
    let server = Server::google();
    server.check_blobs(Server::google().access.key.clone());
    if is_full("a run whose store is on Google Cloud Storage") {
        server.check_a_run("key.json", ["KALE_GCS_ENDPOINT", "KALE_GCS_SECRET"]);
    }
}

#[test]
fn a_store_on_azure_blob_storage() {
    let Some(server) = Server::azure() else { return };
    server.check_blobs(Some("d3Jvbmc=".into()));
    server.check_a_run("AZURE_STORAGE_KEY", ["KALE_AZURE_ENDPOINT", "KALE_AZURE_SECRET"]);
}
