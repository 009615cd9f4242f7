//! The run that a process belongs to.

use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use crate::lock;
use crate::storage::{self, Storage};

pub const RUN_ID_VARIABLE: &str = "KALE_RUN_ID";
/// The variable that holds the store's address, in the form that [`storage::open`] accepts.
pub const STORE_VARIABLE: &str = "KALE_RUN_STORE";
/// The variable that holds the id of the process which the run's local jobs must not outlive. The
/// default is the parent of the process that runs the cells.
pub const OWNER_VARIABLE: &str = "KALE_RUN_OWNER_PID";
pub const POD_NAME_VARIABLE: &str = "KALE_POD_NAME";

static STEP: Mutex<Option<String>> = Mutex::new(None);

/// The name of the step that this process is running.
pub fn current_step() -> Option<String> {
    lock(&STEP).clone()
}

pub(crate) fn enter_step(name: &str) {
    *lock(&STEP) = Some(name.into());
}

pub struct Run {
    /// Identifies the run within the store.
    pub id: String,
    /// The address that `store` was opened from.
    pub store_address: String,
    /// Holds the run's values and the state of its jobs.
    pub store: Arc<dyn Storage>,
}

impl Run {
    /// The run that the environment names.
    ///
    /// If no store is named, a store in the temporary directory is used, so that a program works
    /// under an orchestrator that is unaware of kale-rs. The result of the first call is cached,
    /// because a cell may change the environment or the working directory.
    pub fn current() -> io::Result<&'static Run> {
        Run::current_or_named(None)
    }

    /// Like [`Run::current`], for a process whose command line may give the `id`.
    pub fn current_or_named(id: Option<String>) -> io::Result<&'static Run> {
        static CURRENT: OnceLock<Run> = OnceLock::new();
        if let Some(run) = CURRENT.get() {
            return Ok(run);
        }
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let id = id
            .or_else(|| variable(RUN_ID_VARIABLE))
            .unwrap_or_else(|| format!("process-{}", std::process::id()));
        let store_address = variable(STORE_VARIABLE).unwrap_or_else(|| {
            let user = rustix::process::getuid().as_raw();
            std::env::temp_dir().join(format!("kale-rs-{user}")).display().to_string()
        });
        let store_address = match store_address.contains("://") {
            true => store_address,
            false => std::path::absolute(store_address)?.display().to_string(),
        };
        let store = storage::open(&store_address)?;
        Ok(CURRENT.get_or_init(|| Run { id, store_address, store }))
    }

    /// The key of `path` within this run's part of the store.
    pub fn key(&self, path: &str) -> String {
        run_key(&self.id, path)
    }
}

/// The key of `path` within the part of a store that belongs to the run `id`.
pub fn run_key(id: &str, path: &str) -> String {
    format!("runs/{id}/{path}")
}
