//! Jupyter's messages, as they come and go.

use jupyter_protocol::{JupyterMessage, JupyterMessageContent, UnknownMessage};
use jupyter_zmq_client::RawMessage;
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

/// What a socket has yet to send.
pub type Outbox = UnboundedSender<JupyterMessage>;

/// A message whose content is read leniently: front ends leave out what the protocol calls optional.
#[derive(Clone)]
pub struct Request {
    /// Its header, its metadata and its sender's address.
    envelope: JupyterMessage,
    /// That of the socket through which it came.
    way_back: Outbox,
    pub content: Value,
}

impl Request {
    /// `None` for a message that is damaged.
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

    /// What the front end knows the cell by.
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

/// With a `parent`, it is addressed to the sender of that.
pub fn message(kind: &str, content: Value, parent: Option<&Request>) -> JupyterMessage {
    let content =
        JupyterMessageContent::UnknownMessage(UnknownMessage { msg_type: kind.into(), content });
    JupyterMessage::new(content, parent.map(|parent| &parent.envelope))
}
