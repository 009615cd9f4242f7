//! The comms that front ends have opened. Each answers every message with the kernel's jobs.

use std::collections::BTreeSet;

use serde_json::{Map, Value, json};

use crate::hub::Hub;
use crate::request::Request;

const TARGET: &str = "kale-rs.jobs";

#[derive(Default)]
pub struct Comms {
    open: BTreeSet<String>,
}

impl Comms {
    pub fn info(&self, request: &Request) -> Value {
        let is_asked = request.content["target_name"].as_str().is_none_or(|it| it == TARGET);
        let ids = self.open.iter().filter(|_| is_asked);
        let comms: Map<_, _> = ids.map(|id| (id.clone(), json!({"target_name": TARGET}))).collect();
        json!({"status": "ok", "comms": comms})
    }

    pub fn handle_message(&mut self, request: &Request, hub: &Hub) {
        let id = request.text("comm_id");
        let send = |kind: &str, data: Value| {
            hub.front.publish(kind, json!({"comm_id": id, "data": data}), Some(request))
        };
        match request.kind() {
            "comm_open" if request.text("target_name") == TARGET => _ = self.open.insert(id.into()),
            "comm_open" => send("comm_close", json!({})),
            "comm_close" => _ = self.open.remove(id),
            _ => {}
        }
        if self.open.contains(id) {
            send("comm_msg", json!({"jobs": hub.jobs.snapshots()}));
        }
    }
}
