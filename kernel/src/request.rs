//! Incoming and outgoing Jupyter messages.

use jupyter_protocol::{JupyterMessage, JupyterMessageContent, UnknownMessage};
use jupyter_zmq_client::RawMessage;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

pub type Outbox = UnboundedSender<JupyterMessage>;

/// A message whose content is parsed leniently, since front ends omit optional fields.
#[derive(Clone)]
pub struct Request {
    /// The message's header, metadata and sender's address.
    envelope: JupyterMessage,
    /// The outbox of the socket that received the message.
    way_back: Outbox,
    pub content: Value,
}

impl Request {
    pub fn read(raw: RawMessage, way_back: Outbox) -> Option<Request> {
        let [header, _, metadata, content, ..] = &raw.jparts[..] else { return None };
        let mut envelope = message("", json!({}), None);
        envelope.header = serde_json::from_slice(header).ok()?;
        envelope.metadata = serde_json::from_slice(metadata).ok()?;
        envelope.zmq_identities = raw.zmq_identities;
        Some(Request { envelope, way_back, content: serde_json::from_slice(content).ok()? })
    }

    pub fn id(&self) -> &str {
        &self.envelope.header.msg_id
    }

    pub fn kind(&self) -> &str {
        &self.envelope.header.msg_type
    }

    /// The front end's id for the cell.
    pub fn cell_id(&self) -> Option<&str> {
        self.envelope.metadata["cellId"].as_str()
    }

    pub fn text(&self, key: &str) -> &str {
        self.content[key].as_str().unwrap_or_default()
    }

    pub fn flag(&self, key: &str, default: bool) -> bool {
        self.content[key].as_bool().unwrap_or(default)
    }

    pub fn answer(&self, content: Value) {
        let kind = self.kind().replace("_request", "_reply");
        _ = self.way_back.send(message(&kind, content, Some(self)));
    }
}

/// Builds a message. With a `parent`, the message is addressed to the parent's sender.
pub fn message(kind: &str, content: Value, parent: Option<&Request>) -> JupyterMessage {
    let content =
        JupyterMessageContent::UnknownMessage(UnknownMessage { msg_type: kind.into(), content });
    JupyterMessage::new(content, parent.map(|parent| &parent.envelope))
}
