//! What all front ends see.

use std::sync::Mutex;

use jupyter_protocol::JupyterMessage;
use kale_core::lock;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use crate::request::{Request, message};

pub struct Front {
    publisher: UnboundedSender<JupyterMessage>,
    /// The execution under which output appears: the last, even after its end.
    execution: Mutex<Option<Request>>,
}

impl Front {
    pub fn new(publisher: UnboundedSender<JupyterMessage>) -> Front {
        Front { publisher, execution: Mutex::default() }
    }

    pub(super) fn publish(&self, kind: &str, content: Value, parent: &Request) {
        _ = self.publisher.send(message(kind, content, Some(parent)));
    }

    /// With `None`, output is dropped.
    pub(super) fn show_under(&self, execution: Option<&Request>) -> Option<Request> {
        std::mem::replace(&mut lock(&self.execution), execution.cloned())
    }

    pub(super) fn output(&self, kind: &str, content: Value) {
        if let Some(execution) = &*lock(&self.execution) {
            self.publish(kind, content, execution);
        }
    }

    pub fn print(&self, stderr: bool, text: &str) {
        let name = if stderr { "stderr" } else { "stdout" };
        self.output("stream", json!({"name": name, "text": text}));
    }

    /// `data` has a key for each media type. With an `id`, it can be updated.
    pub fn display(&self, id: Option<&str>, data: Value) {
        let transient = id.map_or(json!({}), |id| json!({"display_id": id}));
        self.output("display_data", json!({"data": data, "metadata": {}, "transient": transient}));
    }

    pub fn update(&self, id: &str, data: Value) {
        let content = json!({"data": data, "metadata": {}, "transient": {"display_id": id}});
        self.output("update_display_data", content);
    }
}
