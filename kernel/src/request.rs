//! Jupyter's messages, as they come and go.

use jupyter_protocol::{Header, JupyterMessage, JupyterMessageContent, UnknownMessage};
use jupyter_zmq_client as zmq;
use serde_json::{Value, json};

/// A message whose content is read leniently: front ends leave out what the protocol calls optional.
#[derive(Clone)]
pub struct Request {
    /// Its header, its metadata and the way back.
    pub envelope: JupyterMessage,
    pub content: Value,
}

impl Request {
    pub fn kind(&self) -> &str {
        &self.envelope.header.msg_type
    }

    pub fn text(&self, key: &str) -> &str {
        self.content[key].as_str().unwrap_or_default()
    }

    pub fn flag(&self, key: &str, default: bool) -> bool {
        self.content[key].as_bool().unwrap_or(default)
    }

    pub fn reply(&self, content: Value) -> JupyterMessage {
        message(&self.kind().replace("_request", "_reply"), content, Some(self))
    }

    /// `None` for a message that is damaged, or that is not signed with the connection's key.
    pub fn read<S>(
        frames: zeromq::ZmqResult<zeromq::ZmqMessage>,
        from: &zmq::Connection<S>,
    ) -> Option<Request> {
        let raw = zmq::RawMessage::from_multipart(frames.ok()?, &from.mac).ok()?;
        let header: Header = serde_json::from_slice(&raw.jparts[0]).ok()?;
        let mut envelope = message(&header.msg_type, json!({}), None);
        envelope.metadata = serde_json::from_slice(&raw.jparts[2]).ok()?;
        (envelope.header, envelope.zmq_identities) = (header, raw.zmq_identities);
        Some(Request { envelope, content: serde_json::from_slice(&raw.jparts[3]).ok()? })
    }
}

pub fn message(kind: &str, content: Value, parent: Option<&Request>) -> JupyterMessage {
    let content =
        JupyterMessageContent::UnknownMessage(UnknownMessage { msg_type: kind.into(), content });
    JupyterMessage::new(content, parent.map(|parent| &parent.envelope))
}
