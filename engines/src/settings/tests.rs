use std::fs;

use tempfile::TempDir;

use super::*;

struct Project(TempDir);

impl Project {
    fn with(toml: &str) -> Self {
        let project = Self(TempDir::new().unwrap());
        project.write(FILE_NAME, toml);
        project
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().canonicalize().unwrap().join(name)
    }

    fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    fn load(&self, variables: &[(&str, &str)], flags: &[(&str, String)]) -> Result<Settings> {
        let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
        let environment =
            Environment { variables: variables.collect(), secrets: self.path("secrets") };
        Settings::load_in(&self.path("notebooks/deep"), flags, &[], &environment)
    }
}

fn to_error(toml: &str) -> String {
    let message = Project::with(toml).load(&[], &[]).unwrap_err().to_string();
    message[message.find(FILE_NAME).unwrap()..].to_owned()
}

#[test]
fn a_number_needs_no_quotes() {
    for toml in ["start_timeout = 1_200", "start_timeout = '1200'"] {
        assert_eq!(Project::with(toml).load(&[], &[]).unwrap().start_timeout, Some(1200));
    }
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let project = Project::with("context = 'file'\nnamespace = 'file'\nservice_account = 'file'");
    let variables = [
        ("KALE_CONTEXT", "variable"),
        ("KALE_NAMESPACE", "variable"),
        ("KALE_SERVICE_ACCOUNT", ""),
    ];
    let settings = project.load(&variables, &[("context", "flag".into())]).unwrap();
    assert_eq!(settings.context.unwrap(), "flag");
    assert_eq!(settings.namespace.unwrap(), "variable");
    assert_eq!(settings.service_account.unwrap(), "file");
    assert_eq!(settings.file.unwrap(), project.path(FILE_NAME));
}

#[test]
fn paths_in_the_file_are_relative_to_it() {
    let project = Project::with(
        "store = 'values'\nregistry = 'registry.example:5000/team/'\nregistry_ca = 'ca.pem'",
    );
    project.write("ca.pem", "");
    let settings = project.load(&[], &[]).unwrap();
    assert_eq!(settings.store.unwrap(), Store::Directory(project.path("values")));
    let registry = settings.registry.unwrap();
    assert_eq!(registry.host(), "registry.example:5000");
    assert_eq!(registry.prefix, "registry.example:5000/team");
    assert_eq!(registry.ca.unwrap(), project.path("ca.pem"));
}

#[test]
fn lists_are_arrays_or_separated_by_commas() {
    let project = Project::with("pull_secrets = ['a', 'b']");
    assert_eq!(project.load(&[], &[]).unwrap().pull_secrets, ["a", "b"]);
    let settings = project.load(&[("KALE_PULL_SECRETS", "c, d")], &[]).unwrap();
    assert_eq!(settings.pull_secrets, ["c", "d"]);
    let settings = Project::with("files = ['sales, 2024.csv']").load(&[], &[]).unwrap();
    assert_eq!(settings.files, ["sales, 2024.csv"]);
}

#[test]
fn pods_get_their_own_way_to_s3() {
    let project = Project::with(
        "store = 's3://bucket/runs/'\ns3_endpoint = 'http://localhost:9000'\n\
         s3_pod_endpoint = 'http://s3.storage:9000/'\ns3_secret = 'keys'\n\
         s3_secret_keys = ['id', 'key']",
    );
    let Some(Store::S3(s3)) = project.load(&[], &[]).unwrap().store else { panic!("not S3") };
    assert_eq!(s3.url, "s3://bucket/runs");
    assert_eq!(s3.pod_variables(), [("KALE_S3_ENDPOINT", "http://s3.storage:9000".into())]);
    assert_eq!(
        s3.pod_secret_variables(),
        [("KALE_S3_ACCESS_KEY_ID", "keys", "id"), ("KALE_S3_SECRET_ACCESS_KEY", "keys", "key")]
    );
}

#[test]
fn faults_name_their_line() {
    assert_eq!(
        to_error("\nnamspace = 'a'"),
        "kale.toml:2: there is no setting `namspace`; did you mean `namespace`?"
    );
    assert!(to_error("[cluster]\nname = 'a'").contains("the settings are context, namespace"));
    assert!(to_error("store = 'a'\nregistry = ").starts_with("kale.toml:2: this is not TOML"));
    assert!(
        to_error("job_kind = 'mpi'").starts_with("kale.toml:1: `job_kind` must be one of tfjob, ")
    );
    assert!(to_error(&"#".repeat(2 << 20)).contains("limit of 1 MiB"));
    assert!(to_error(&format!("store = {}", "[".repeat(100_000))).contains("not TOML"));
}

#[test]
fn bad_values_are_refused_without_being_repeated() {
    for line in [
        "namespace = 'Team_A'",
        "namespace = 7.5",
        "architecture = 'sparc'",
        "launcher = ['mpirun', '--oversubscribe']",
        "files = [1]",
        "registry = 'https://registry.example'",
        "registry = 'team'",
        "registry = 'registry.example/app:v1'",
        "registry_plain_http = 'yes'",
        "registry_ca = 'absent.pem'",
        "store = 'ftp://bucket'",
        "store = 's3://'",
        "store = 's3://bucket/../other'",
        "store = 'pvc://claim/folder'",
        "store = 'pvc:claim'",
        "s3_secret_keys = ['one']",
        "kfp_host = 'kubeflow.example'",
        "kfp_host = 'https://user:hunter2@kubeflow.example'",
    ] {
        let (message, key) = (to_error(line), line.split(' ').next().unwrap());
        assert!(message.starts_with(&format!("kale.toml:1: `{key}` must be ")), "{message}");
        assert!(!message.contains("hunter2"));
    }
    let error = Project::with("").load(&[("KALE_ARCHITECTURE", "sparc")], &[]).unwrap_err();
    assert_eq!(error.to_string(), "KALE_ARCHITECTURE: `architecture` must be amd64 or arm64");
}

#[test]
fn a_missing_setting_says_how_to_give_it() {
    let settings = Project::with("").load(&[], &[]).unwrap();
    let message = settings.required_kfp_host().unwrap_err().to_string();
    assert!(message.ends_with("in kale.toml, KALE_KFP_HOST or --kfp-host"), "{message}");
}

#[test]
fn a_notebook_pod_needs_no_settings() {
    let project = Project::with("");
    project.write("secrets/kubernetes.io/serviceaccount/namespace", "team-a\n");
    project.write("secrets/kubeflow/pipelines/token", "first\n");
    let in_pod = ("KUBERNETES_SERVICE_HOST", "10.96.0.1");

    let Settings { namespace, kfp, .. } = project.load(&[in_pod], &[]).unwrap();
    assert_eq!(namespace.unwrap(), "team-a");
    assert_eq!(kfp.host.unwrap(), "http://ml-pipeline.kubeflow.svc.cluster.local:8888");
    assert_eq!(kfp.login.token().unwrap().unwrap(), "first");
    project.write("secrets/kubeflow/pipelines/token", "rotated");
    assert_eq!(kfp.login.token().unwrap().unwrap(), "rotated");

    let elsewhere = project.load(&[in_pod, ("KUBECONFIG", "/other/cluster")], &[]).unwrap();
    assert_eq!((elsewhere.namespace, elsewhere.kfp.host), (None, None));
}

#[test]
fn a_pod_gives_its_architecture_and_in_its_own_namespace_its_account() {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    let project = Project::with("");
    let claims = r#"{"kubernetes.io": {"serviceaccount": {"name": "default-editor"}}}"#;
    let token = format!("head.{}.signature", BASE64_URL_SAFE_NO_PAD.encode(claims));
    project.write("secrets/kubernetes.io/serviceaccount/namespace", "team-a");
    project.write("secrets/kubernetes.io/serviceaccount/token", &token);
    let load = |variable| project.load(&[("KUBERNETES_SERVICE_HOST", "a"), variable], &[]).unwrap();

    let settings = load(("KALE_NAMESPACE", "team-a"));
    assert_eq!(settings.service_account.unwrap(), "default-editor");
    assert_eq!(settings.architecture, Some(Architecture::HOST));
    assert_eq!(load(("KALE_SERVICE_ACCOUNT", "mine")).service_account.unwrap(), "mine");
    assert_eq!(load(("KALE_NAMESPACE", "team-b")).service_account, None);
}

#[test]
fn an_endpoint_without_a_scheme_is_reached_with_tls() {
    let variables = [("KF_PIPELINES_ENDPOINT", "kubeflow.example/pipeline")];
    let settings = Project::with("").load(&variables, &[]).unwrap();
    assert_eq!(settings.kfp.host.unwrap(), "https://kubeflow.example/pipeline");
}

#[test]
fn credentials_are_not_printed() {
    let variables = [("KF_PIPELINES_TOKEN", "hunter2"), ("KF_PIPELINES_COOKIES", "id=hunter2")];
    let settings = Project::with("").load(&variables, &[]).unwrap();
    assert_eq!(settings.kfp.login.cookies(), Some("id=hunter2"));
    assert!(!format!("{settings:?}").contains("hunter2"));
}
