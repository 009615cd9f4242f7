//! A server's address, and the credentials for it.

use std::fmt;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use reqwest::header::HeaderValue;

use crate::{Error, Result};

#[derive(Clone, Debug, Default)]
pub struct Server {
    /// The URL under which `/api/2.0` is served, with no credentials and no final slash.
    pub uri: String,
    /// The certificates to trust in addition to the system's, each in DER.
    pub roots: Vec<Vec<u8>>,
    pub login: Login,
}

/// Credentials. As in MLflow's client, a user and a password take precedence over a token.
#[derive(Clone, Default, PartialEq)]
pub struct Login {
    pub token: Option<String>,
    pub user: Option<String>,
    pub password: Option<String>,
}

impl Server {
    /// Reads a tracking URI, and moves any credentials out of it. Returns `None` if the URI does
    /// not name an HTTP server, as `sqlite:///mlflow.db` and `databricks` do not.
    pub fn parse(uri: &str) -> Option<Server> {
        let mut url = Url::parse(uri.trim()).ok()?;
        // An unescaped `/`, `?` or `#` in a password would leave part of it outside the user info.
        let is_plain = url.query().or(url.fragment()).is_none() && !url.path().contains('@');
        if !(matches!(url.scheme(), "http" | "https") && is_plain) {
            return None;
        }
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let user = Some(url.username()).filter(|it| !it.is_empty()).map(decode);
        let password = user.as_ref().map(|_| decode(url.password().unwrap_or_default()));
        url.set_password(None).and(url.set_username("")).ok()?;
        let (uri, login) =
            (url.as_str().trim_end_matches('/').into(), Login { token: None, user, password });
        Some(Server { uri, roots: Vec::new(), login })
    }

    pub fn host(&self) -> String {
        Url::parse(&self.uri).ok().and_then(|it| Some(it.host_str()?.into())).unwrap_or_default()
    }

    /// A file name that stands for this server.
    pub fn digest(&self) -> String {
        kale_plan::digest::digest([&self.uri])[..16].into()
    }
}

impl Login {
    pub fn is_set(&self) -> bool {
        self.token.is_some() || (self.user.is_some() && self.password.is_some())
    }

    pub(crate) fn header(&self) -> Result<Option<HeaderValue>> {
        // A secret that was made with `echo` ends in a line break.
        let line = |text: &String| text.trim_end_matches(['\r', '\n']).to_owned();
        let text = match (&self.user, &self.password, &self.token) {
            (Some(user), Some(password), _) => {
                format!("Basic {}", BASE64_STANDARD.encode([line(user), line(password)].join(":")))
            }
            (.., Some(token)) => format!("Bearer {}", token.trim()),
            _ => return Ok(None),
        };
        let invalid = |_| Error::new("the token for MLflow contains a control character");
        let mut header = HeaderValue::try_from(text).map_err(invalid)?;
        header.set_sensitive(true);
        Ok(Some(header))
    }
}

impl fmt::Debug for Login {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_leave_the_uri() {
        let server = Server::parse("https://ada:se%40cret@example.org/mlflow/").unwrap();
        assert_eq!(server.uri, "https://example.org/mlflow");
        assert_eq!(server.login.password.as_deref(), Some("se@cret"));
        assert!(!format!("{server:?} {:?}", server.login.header()).contains("cret"));
    }

    #[test]
    fn only_http_servers_are_used() {
        let others = "file:///tmp/a sqlite:///a.db databricks databricks://a ./mlruns http:// \
                      postgresql://a:b@c/d http://ada:12/34@example.org http://a:1#2@example.org";
        others.split(' ').for_each(|uri| assert!(Server::parse(uri).is_none(), "{uri}"));
    }
}
