//! A store that the program reaches through the agent.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};

use super::{Service, serve};
use crate::storage::{Fill, Storage};

/// The agent's mode that calls [`serve_store`]. Its argument is the store's URL.
pub const STORE_MODE: &str = "serve-store";

/// A method of [`Storage`], with its keys.
#[derive(Serialize, Deserialize)]
enum Request {
    Write(String),
    Read(String),
    List(String),
    Remove(String),
    Copy(String, String),
}

pub(crate) struct RemoteStore(Service);

impl RemoteStore {
    /// The agent starts now, so that a cell's own `AWS_…` variables cannot affect it.
    pub fn open(address: &str) -> io::Result<RemoteStore> {
        Service::start(&[STORE_MODE, address]).map(RemoteStore)
    }
}

impl Storage for RemoteStore {
    fn write(&self, key: &str, fill: Fill<'_>) -> io::Result<()> {
        let mut connection = self.0.request(&Request::Write(key.into()))?;
        // Whichever side fails, the agent's result has the cause.
        let _ = connection.send_stream(fill);
        connection.result()
    }

    fn read(&self, key: &str) -> io::Result<Option<Box<dyn Read + Send>>> {
        let mut connection = self.0.request(&Request::Read(key.into()))?;
        Ok(connection.result::<bool>()?.then(|| Box::new(connection) as _))
    }

    fn list(&self, prefix: &str) -> io::Result<Vec<String>> {
        self.0.request(&Request::List(prefix.into()))?.result()
    }

    fn remove(&self, key: &str) -> io::Result<()> {
        self.0.request(&Request::Remove(key.into()))?.result()
    }

    fn copy(&self, from: &str, to: &str) -> io::Result<bool> {
        self.0.request(&Request::Copy(from.into(), to.into()))?.result()
    }
}

/// Serves `store` to the program that has started this process.
pub fn serve_store(store: &dyn Storage) -> io::Result<()> {
    serve(|request, mut connection| match request {
        Request::Write(key) => {
            let written = store.write(&key, &mut |out| io::copy(&mut connection, out).map(drop));
            connection.reply(written)
        }
        Request::Read(key) => {
            let blob = store.read(&key);
            connection.reply(blob.as_ref().map(Option::is_some))?;
            let Ok(Some(mut blob)) = blob else { return Ok(()) };
            connection.send_stream(&mut |out| io::copy(&mut blob, out).map(drop))
        }
        Request::List(prefix) => connection.reply(store.list(&prefix)),
        Request::Remove(key) => connection.reply(store.remove(&key)),
        Request::Copy(from, to) => connection.reply(store.copy(&from, &to)),
    })
}
