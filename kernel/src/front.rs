//! Publishes status and output to all front ends.

use std::collections::BTreeSet;
use std::sync::Mutex;

use kale_core::lock;
use serde_json::{Map, Value, json};

use crate::request::{Outbox, Request, message};

/// One output in several media types.
pub type Bundle = Map<String, Value>;
pub const PLAIN: &str = "text/plain";

pub struct Front {
    publisher: Outbox,
    /// The requests in progress: the shell's request, and a concurrent control request.
    serving: Mutex<Vec<Request>>,
    outputs: Mutex<Outputs>,
}

#[derive(Default)]
struct Outputs {
    /// The parent request of outputs: the last non-silent execution, even after it has ended.
    execution: Option<Request>,
    /// Whether a silent execution is in progress.
    is_muted: bool,
    /// The ids of the displays that have been sent to front ends.
    shown: BTreeSet<String>,
}

impl Front {
    pub fn start(publisher: Outbox) -> Front {
        let front = Front { publisher, serving: Mutex::default(), outputs: Mutex::default() };
        front.status("starting", None);
        front
    }

    pub fn publish(&self, kind: &str, content: Value, parent: Option<&Request>) {
        let mut message = message(kind, content, parent);
        // On the IOPub socket, a topic replaces the routing identity.
        message.zmq_identities = vec![kind.to_owned().into()];
        _ = self.publisher.send(message);
    }

    fn status(&self, state: &str, parent: Option<&Request>) {
        self.publish("status", json!({"execution_state": state}), parent);
    }

    /// Reports the status `busy` while `work` runs, and sends any reply that `work` returns.
    pub fn serve(&self, request: &Request, work: impl FnOnce() -> Option<Value>) {
        lock(&self.serving).push(request.clone());
        self.status("busy", Some(request));
        if let Some(reply) = work() {
            request.answer(reply);
        }
        let mut serving = lock(&self.serving);
        serving.retain(|other| other.id() != request.id());
        self.status("idle", Some(request));
        // Many front ends show the last status, whichever request it is for.
        if let Some(other) = serving.last() {
            self.status("busy", Some(other));
        }
    }

    /// Makes `execution` the parent request of all later output.
    pub fn show_under(&self, execution: &Request) {
        lock(&self.outputs).execution = Some(execution.clone());
    }

    /// While muted, output is dropped. Displays that are already there are still updated.
    pub fn set_muted(&self, is_muted: bool) {
        lock(&self.outputs).is_muted = is_muted;
    }

    pub fn output(&self, kind: &str, content: Value) {
        if let Outputs { execution: Some(execution), is_muted: false, .. } = &*lock(&self.outputs) {
            self.publish(kind, content, Some(execution));
        }
    }

    pub fn print(&self, stderr: bool, text: &str) {
        let name = if stderr { "stderr" } else { "stdout" };
        self.output("stream", json!({"name": name, "text": text}));
    }

    /// Shows `data`, which has a key for each media type. A display with an `id` can be updated.
    pub fn display(&self, id: Option<&str>, data: Value) {
        let Outputs { execution: Some(execution), is_muted: false, shown } =
            &mut *lock(&self.outputs)
        else {
            return;
        };
        shown.extend(id.map(String::from));
        self.publish("display_data", display_content(id, data), Some(execution));
    }

    /// Changes every display with this id.
    pub fn update(&self, id: &str, data: Value) {
        let outputs = lock(&self.outputs);
        if outputs.shown.contains(id) {
            let content = display_content(Some(id), data);
            self.publish("update_display_data", content, outputs.execution.as_ref());
        }
    }

    pub fn display_or_update(&self, id: &str, data: Value) {
        let is_shown = lock(&self.outputs).shown.contains(id);
        if is_shown { self.update(id, data) } else { self.display(Some(id), data) }
    }
}

fn display_content(id: Option<&str>, data: Value) -> Value {
    let transient = id.map_or(json!({}), |id| json!({"display_id": id}));
    json!({"data": data, "metadata": {}, "transient": transient})
}

#[cfg(test)]
mod tests {
    use jupyter_zmq_client::RawMessage;
    use tokio::sync::mpsc::unbounded_channel;

    use super::*;

    fn request(id: &str) -> Request {
        let header =
            json!({"msg_id": id, "username": "", "session": "", "msg_type": "", "version": "5.3"});
        let parts = [header, json!({}), json!({}), json!({})];
        let jparts = parts.map(|part| part.to_string().into()).into();
        Request::read(RawMessage { zmq_identities: Vec::new(), jparts }, unbounded_channel().0)
            .unwrap()
    }

    /// For each message that `act` publishes: its parent, and its status or else its type.
    fn published(act: impl FnOnce(&Front)) -> Vec<String> {
        let (publisher, mut messages) = unbounded_channel();
        act(&Front::start(publisher));
        let said = std::iter::from_fn(|| messages.try_recv().ok()).map(|message| {
            let content = serde_json::to_value(&message.content).unwrap();
            let what = content["execution_state"].as_str().unwrap_or(&message.header.msg_type);
            format!("{}:{what}", message.parent_header.map(|it| it.msg_id).unwrap_or_default())
        });
        said.collect()
    }

    #[test]
    fn a_request_beside_a_cell_leaves_the_kernel_busy() {
        let said = published(|front| {
            front.serve(&request("cell"), || {
                front.serve(&request("info"), || None);
                None
            })
        });
        let expected =
            [":starting", "cell:busy", "info:busy", "info:idle", "cell:busy", "cell:idle"];
        assert_eq!(said, expected);
    }

    #[test]
    fn silence_drops_new_output_but_not_the_news_of_a_display() {
        let said = published(|front| {
            front.show_under(&request("cell"));
            front.display_or_update("job", json!({}));
            front.set_muted(true);
            front.print(false, "hidden");
            front.display_or_update("hidden", json!({}));
            front.update("hidden", json!({}));
            front.display_or_update("job", json!({}));
        });
        assert_eq!(said, [":starting", "cell:display_data", "cell:update_display_data"]);
    }
}
