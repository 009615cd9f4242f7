//! Has a cluster's runs reported by their own exit task.

use std::net::IpAddr;

use kale_mlflow::Server;
use kale_mlflow::pod::{Destination, PASSWORD_VARIABLE, TOKEN_VARIABLE, USER_VARIABLE};
use kale_plan::SecretKey;

use crate::manifest::Target;
use crate::settings::{Mlflow, Settings};

/// The CAs travel in one environment variable, which Linux limits to 128 KiB.
const LARGEST_ROOTS: usize = 32 << 10;

/// Adds the MLflow server of `settings` to `target`, if pods can use the server.
pub(crate) fn add_to(target: &mut Target, settings: &Settings, note: &mut dyn FnMut(String)) {
    let Some(mlflow) = &settings.mlflow else { return };
    match pod_server(mlflow) {
        Ok(server) => target.mlflow = Some(Destination::new(&server)),
        Err(cause) => {
            return note(format!(
                "warning: a run goes to MLflow only when `run`, `logs` or `runs` sees its end: {cause}"
            ));
        }
    }
    if settings.store.is_none() {
        note("warning: without a `store`, a run may need `logs` or `runs` to reach MLflow".into());
    }
    let Some(secret) = &mlflow.secret else {
        if mlflow.login.is_set() {
            note(
                "warning: pods do not get your credentials for MLflow; set `mlflow_secret`".into(),
            );
        }
        return;
    };
    let names: &[&str] = match mlflow.secret_keys.len() {
        1 => &[TOKEN_VARIABLE],
        _ => &[USER_VARIABLE, PASSWORD_VARIABLE],
    };
    // Every pod names the secret, so that a missing secret stops a run at its start, not its end.
    for (name, key) in names.iter().zip(&mlflow.secret_keys) {
        target
            .secrets
            .insert((*name).into(), SecretKey { secret: secret.clone(), key: key.clone() });
    }
}

fn pod_server(mlflow: &Mlflow) -> Result<Server, String> {
    let mut server = mlflow.pod_server().map_err(|error| error.to_string())?;
    let host = server.host();
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    if host == "localhost" || address.is_ok_and(|it| it.is_loopback() || it.is_unspecified()) {
        return Err(format!("pods cannot reach {}; set `mlflow_pod_uri`", server.uri));
    }
    // The file may be a whole bundle, whose public CAs the image has.
    let public = webpki_root_certs::TLS_SERVER_ROOT_CERTS;
    server.roots.retain(|der| public.iter().all(|known| known[..] != der[..]));
    match server.roots.iter().map(Vec::len).sum::<usize>() <= LARGEST_ROOTS {
        true => Ok(server),
        false => {
            Err("pods take at most 32 KiB of CAs; name only the server's in `mlflow_ca`".into())
        }
    }
}
