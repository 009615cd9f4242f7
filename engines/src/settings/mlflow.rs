//! The address and credentials of MLflow, read from the same places as in MLflow's client.

use std::fs;
use std::path::{Path, PathBuf};

use kale_mlflow::{Login, Server};

use super::sources::{Environment, Sources, variable};
use super::{FILE_NAME, values};
use crate::record::Tracking;
use crate::{Result, connect};

const URI_VARIABLE: &str = "MLFLOW_TRACKING_URI";
const TOKEN_VARIABLE: &str = "MLFLOW_TRACKING_TOKEN";
const URI_KEY: &str = "mlflow_uri";

#[derive(Clone, Debug)]
pub struct Mlflow {
    /// The server's URL, with no credentials.
    pub uri: String,
    /// The server's URL as pods reach it.
    pub pod_uri: String,
    /// A CA to trust in addition to the system's.
    pub ca: Option<PathBuf>,
    pub login: Login,
    /// The secret that holds the pods' credentials.
    pub secret: Option<String>,
    /// In that secret, the name of a token, or the names of a user and a password.
    pub secret_keys: Vec<String>,
}

impl Mlflow {
    /// Reads only MLflow's settings, for a command that needs no others. A faulty `kale.toml` is an
    /// error only if MLflow may be in use.
    pub fn load(folder: &Path, flags: &[(&str, String)]) -> Result<Option<Mlflow>> {
        let environment = Environment::of_this_process();
        let may_be_in_use = || {
            let folder = folder.canonicalize().unwrap_or_default();
            let text = folder.ancestors().find_map(|it| fs::read(it.join(FILE_NAME)).ok());
            String::from_utf8_lossy(&text.unwrap_or_default()).contains("mlflow")
                || flags.iter().any(|(key, _)| *key == URI_KEY)
                || environment.get(&variable(URI_KEY)).is_some()
                || environment.get(URI_VARIABLE).and_then(Server::parse).is_some()
        };
        match Sources::read(folder, flags, &environment) {
            Err(_) if !may_be_in_use() => Ok(None),
            sources => Mlflow::read(&sources?, &environment),
        }
    }

    /// The state of a run that has yet to be sent to this server.
    pub fn tracking(&self) -> Tracking {
        Tracking { uri: self.uri.clone(), ..Tracking::default() }
    }

    pub(super) fn read(sources: &Sources, environment: &Environment) -> Result<Option<Mlflow>> {
        // The variable is not a kale-rs setting, so a value that names no server is ignored.
        let of_client = environment.get(URI_VARIABLE).and_then(Server::parse);
        let chosen = sources.parse(URI_KEY, |text| match text {
            "off" => Ok(None),
            _ => server(text).map(Some),
        })?;
        let Some(chosen) = chosen.unwrap_or(of_client.clone()) else { return Ok(None) };
        let origin = |uri: &str| reqwest::Url::parse(uri).ok().map(|url| url.origin());
        let login = match of_client {
            // The client's credentials are meant for the client's server.
            Some(other) if origin(&other.uri) != origin(&chosen.uri) => Login::default(),
            Some(own) if own.login.is_set() => own.login,
            _ => login(environment),
        };
        let of_client = environment.get("MLFLOW_TRACKING_SERVER_CERT_PATH").map(PathBuf::from);
        let secret_keys = sources.parse("mlflow_secret_keys", |text| {
            let keys = Vec::from_iter(text.split(',').map(|key| key.trim().to_owned()));
            let is_name = |key: &String| {
                !key.is_empty()
                    && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
            };
            let expected = "the name of a token, or the names of a user and a password";
            (keys.len() <= 2 && keys.iter().all(is_name)).then_some(keys).ok_or(expected)
        })?;
        Ok(Some(Mlflow {
            pod_uri: sources.parse("mlflow_pod_uri", server)?.unwrap_or(chosen.clone()).uri,
            uri: chosen.uri,
            ca: sources.existing_file("mlflow_ca")?.or(of_client),
            login,
            secret: sources.parse("mlflow_secret", values::object_name)?,
            secret_keys: secret_keys.unwrap_or(vec![TOKEN_VARIABLE.into()]),
        }))
    }

    /// The server as this machine reaches it.
    pub fn server(&self) -> Result<Server> {
        self.server_at(&self.uri, self.login.clone())
    }

    /// The server as pods reach it, with no credentials.
    pub fn pod_server(&self) -> Result<Server> {
        self.server_at(&self.pod_uri, Login::default())
    }

    fn server_at(&self, uri: &str, login: Login) -> Result<Server> {
        let ca = self.ca.as_deref().filter(|_| uri.starts_with("https:"));
        let roots = ca.map(connect::read_certificates).transpose()?.unwrap_or_default();
        Ok(Server { uri: uri.into(), roots, login })
    }
}

fn server(text: &str) -> std::result::Result<Server, &'static str> {
    Server::parse(&values::url(text)?).ok_or("a URL with no `@`")
}

fn login(environment: &Environment) -> Login {
    let file = environment.get("HOME").map(|home| Path::new(home).join(".mlflow/credentials"));
    let file = file.and_then(|path| fs::read_to_string(path).ok()).unwrap_or_default();
    let find = |name| environment.get(name).or_else(|| option(&file, name)).map(String::from);
    Login {
        token: environment.get(TOKEN_VARIABLE).map(String::from),
        user: find("MLFLOW_TRACKING_USERNAME"),
        password: find("MLFLOW_TRACKING_PASSWORD"),
    }
}

/// An option in the section `[mlflow]` of an INI file.
fn option<'a>(file: &'a str, name: &str) -> Option<&'a str> {
    let lines = file.trim_start_matches('\u{feff}').lines().map(str::trim);
    let section = lines.skip_while(|line| *line != "[mlflow]").skip(1);
    section.take_while(|line| !line.starts_with('[')).find_map(|line| {
        let (key, value) = line.split_once(['=', ':'])?;
        key.trim().eq_ignore_ascii_case(name).then_some(value.trim())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(variables: &[(&str, &str)]) -> Result<Option<Mlflow>> {
        let home = tempfile::tempdir().unwrap();
        let file = "[other]\r\nmlflow_tracking_username = no\r\n[mlflow]\r\n\
                    mlflow_tracking_username = ada\r\nmlflow_tracking_password = a=b\r\n";
        fs::create_dir(home.path().join(".mlflow")).unwrap();
        fs::write(home.path().join(".mlflow/credentials"), file).unwrap();
        let given = variables.iter().map(|(name, value)| (name.to_string(), value.to_string()));
        let variables = given.chain([("HOME".into(), home.path().display().to_string())]).collect();
        let environment = Environment { variables, secrets: home.path().into() };
        Mlflow::read(&Sources::read(home.path(), &[], &environment)?, &environment)
    }

    #[test]
    fn the_clients_variable_counts_only_if_it_names_a_server() {
        for uri in ["file:///tmp/mlruns", "sqlite:///mlflow.db", "databricks"] {
            assert!(read(&[(URI_VARIABLE, uri)]).unwrap().is_none());
        }
        assert!(read(&[(URI_VARIABLE, "http://a"), ("KALE_MLFLOW_URI", "off")]).unwrap().is_none());
        let error = read(&[("KALE_MLFLOW_URI", "http://ada:secret@a")]).unwrap_err().to_string();
        assert!(error.contains("no password") && !error.contains("secret"), "{error}");
    }

    #[test]
    fn credentials_go_only_to_the_server_that_they_are_for() {
        let password = |variables: &[_]| read(variables).unwrap().unwrap().login.password;
        assert_eq!(password(&[(URI_VARIABLE, "http://a")]).as_deref(), Some("a=b"));
        assert_eq!(password(&[(URI_VARIABLE, "http://u:p@a")]).as_deref(), Some("p"));
        assert_eq!(password(&[(URI_VARIABLE, "http://a"), ("KALE_MLFLOW_URI", "http://b")]), None);
    }
}
