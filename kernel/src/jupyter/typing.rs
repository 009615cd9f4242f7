//! Requests about code that is being typed. Front ends count characters, but evcxr counts bytes.

use kale_compiler::session::{Completeness, completeness};
use serde_json::{Value, json};

use crate::cell::Evaluator;
use crate::hub::Hub;
use crate::prepared::rust_of;
use crate::request::Request;

pub fn complete(hub: &Hub, evaluator: &mut Evaluator, request: &Request) -> Value {
    let (code, cursor) = code_and_cursor(request);
    let found = hub.run_request(|| Ok(evaluator.complete(code, cursor)));
    let (bytes, words) = found.ok().flatten().unwrap_or((cursor..cursor, Vec::new()));
    let [start, end] =
        [bytes.start, bytes.end].map(|at| code[..code.floor_char_boundary(at)].chars().count());
    let typed = |(text, kind): &(String, &str)| json!({"text": text, "type": kind, "start": start, "end": end});
    json!({
        "status": "ok",
        "matches": words.iter().map(|(text, _)| text).collect::<Vec<_>>(),
        "cursor_start": start,
        "cursor_end": end,
        "metadata": {"_jupyter_types_experimental": words.iter().map(typed).collect::<Vec<_>>()},
    })
}

pub fn inspect(hub: &Hub, evaluator: &mut Evaluator, request: &Request) -> Value {
    let (code, cursor) = code_and_cursor(request);
    let found = hub.run_request(|| Ok(evaluator.inspect(code, cursor))).ok().flatten();
    let data = found
        .as_ref()
        .map_or(json!({}), |(text, html)| json!({"text/plain": text, "text/html": html}));
    json!({"status": "ok", "found": found.is_some(), "data": data, "metadata": {}})
}

/// The request's code, and the cursor as a byte offset.
fn code_and_cursor(request: &Request) -> (&str, usize) {
    let (code, cursor) = (request.text("code"), request.content["cursor_pos"].as_u64());
    let found = cursor.and_then(|cursor| code.char_indices().nth(cursor as usize));
    (code, found.map_or(code.len(), |(at, _)| at))
}

pub fn is_complete(code: &str) -> Value {
    match completeness(&code[rust_of(code)..]) {
        Completeness::Complete => json!({"status": "complete"}),
        Completeness::Invalid => json!({"status": "invalid"}),
        Completeness::Incomplete => {
            let last = code.lines().last().unwrap_or_default();
            let deeper = if last.trim_end().ends_with(['{', '(', '[']) { "    " } else { "" };
            let indent = &last[..last.len() - last.trim_start().len()];
            json!({"status": "incomplete", "indent": format!("{indent}{deeper}")})
        }
    }
}
