//! Answers the requests of the shell socket, one after another.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use jupyter_protocol::JupyterMessage;
use kale_compiler::session::{Completeness, completeness};
use serde_json::{Map, Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::history::History;
use super::kernel_info;
use crate::cell::Evaluator;
use crate::commands::Commands;
use crate::failure::Failure;
use crate::hub::Hub;
use crate::link::Bundle;
use crate::prepared::rust_of;
use crate::request::{Request, message};

/// The target of comms that answer every message with the kernel's jobs.
const JOBS_TARGET: &str = "kale-rs.jobs";
/// How long the rest of a "run all" may take to arrive after a cell has failed.
const STRAGGLERS: Duration = Duration::from_millis(50);

pub struct Shell {
    hub: Arc<Hub>,
    requests: Receiver<Request>,
    replier: UnboundedSender<JupyterMessage>,
    asker: UnboundedSender<JupyterMessage>,
    answers: Receiver<Request>,
    evaluator: Evaluator,
    history: History,
    comms: BTreeSet<String>,
    /// The requests that were waiting when a cell failed.
    behind_failure: VecDeque<Request>,
}

impl Shell {
    pub fn new(
        hub: Arc<Hub>,
        requests: Receiver<Request>,
        replier: UnboundedSender<JupyterMessage>,
        asker: UnboundedSender<JupyterMessage>,
        answers: Receiver<Request>,
    ) -> Shell {
        let evaluator = Evaluator::start(hub.clone());
        let (history, comms, behind_failure) = Default::default();
        Shell { hub, requests, replier, asker, answers, evaluator, history, comms, behind_failure }
    }

    pub fn serve(mut self) {
        let front = self.hub.front.clone();
        loop {
            let is_aborted = !self.behind_failure.is_empty();
            let next = self.behind_failure.pop_front().or_else(|| self.requests.recv().ok());
            let Some(request) = &next else { return };
            front.publish("status", json!({"execution_state": "busy"}), request);
            let reply = match request.kind() {
                "kernel_info_request" => Some(kernel_info()),
                "execute_request" if is_aborted => Some(json!({"status": "aborted"})),
                "execute_request" => Some(self.execute(request)),
                "complete_request" => Some(self.complete(request)),
                "inspect_request" => Some(self.inspect(request)),
                "is_complete_request" => Some(is_complete(request.text("code"))),
                "history_request" => Some(self.history.answer(request)),
                "comm_info_request" => Some(self.comm_info(request)),
                _ => self.comm(request),
            };
            if let Some(reply) = reply {
                _ = self.replier.send(request.reply(reply));
            }
            front.publish("status", json!({"execution_state": "idle"}), request);
        }
    }

    fn execute(&mut self, request: &Request) -> Value {
        let (front, code) = (self.hub.front.clone(), request.text("code"));
        let is_silent = request.flag("silent", false);
        let is_counted = !is_silent && request.flag("store_history", true);
        self.history.0.extend(is_counted.then(|| (code.to_owned(), None)));
        let count = self.history.0.len();
        let earlier = front.show_under((!is_silent).then_some(request));
        front.output("execute_input", json!({"code": code, "execution_count": count}));
        let mut reply = match self.run(request, code, count) {
            Ok(result) => {
                if let Some(data) = result {
                    if let Some((_, output)) = self.history.0.last_mut().filter(|_| is_counted) {
                        *output = data.get("text/plain").and_then(Value::as_str).map(String::from);
                    }
                    let content = json!({"data": data, "metadata": {}, "execution_count": count});
                    front.output("execute_result", content);
                }
                json!({"status": "ok", "payload": [], "user_expressions": self.expressions(request)})
            }
            Err(failure) => {
                front.output("error", describe(&failure));
                if !is_silent && request.flag("stop_on_error", true) {
                    let stragglers =
                        std::iter::from_fn(|| self.requests.recv_timeout(STRAGGLERS).ok());
                    self.behind_failure.extend(stragglers);
                }
                describe(&failure)
            }
        };
        if is_silent {
            front.show_under(earlier.as_ref());
        }
        reply["execution_count"] = count.into();
        reply
    }

    fn run(
        &mut self,
        request: &Request,
        code: &str,
        count: usize,
    ) -> Result<Option<Bundle>, Failure> {
        let Shell { hub, asker, answers, evaluator, .. } = self;
        let ask = |prompt: &str, password: bool| {
            if !request.flag("allow_stdin", true) {
                return None;
            }
            answers.try_iter().for_each(drop);
            let content = json!({"prompt": prompt, "password": password});
            asker.send(message("input_request", content, Some(request))).ok()?;
            while !hub.is_interrupted() {
                if let Ok(answer) = answers.recv_timeout(Duration::from_millis(100)) {
                    return Some(answer.text("value").to_owned());
                }
            }
            None
        };
        hub.attend(|| {
            let cell_id = request.envelope.metadata["cellId"].as_str();
            let rest = Commands { hub, cell: code, cell_id }.run()?;
            evaluator.evaluate(&rest, count, &ask)
        })
    }

    fn expressions(&mut self, request: &Request) -> Map<String, Value> {
        let asked = request.content["user_expressions"].as_object().into_iter().flatten();
        let evaluate = |(name, code): (&String, &Value)| {
            let value =
                match self.hub.attend(|| self.evaluator.peek(code.as_str().unwrap_or_default())) {
                    Ok(data) => {
                        json!({"status": "ok", "data": data.unwrap_or_default(), "metadata": {}})
                    }
                    Err(failure) => describe(&failure),
                };
            (name.clone(), value)
        };
        asked.map(evaluate).collect()
    }

    fn complete(&mut self, request: &Request) -> Value {
        let (code, cursor) = code_and_cursor(request);
        let found = self.hub.attend(|| Ok(self.evaluator.complete(code, cursor)));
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

    fn inspect(&mut self, request: &Request) -> Value {
        let (code, cursor) = code_and_cursor(request);
        let found = self.hub.attend(|| Ok(self.evaluator.inspect(code, cursor))).ok().flatten();
        let data = found
            .as_ref()
            .map_or(json!({}), |(text, html)| json!({"text/plain": text, "text/html": html}));
        json!({"status": "ok", "found": found.is_some(), "data": data, "metadata": {}})
    }

    fn comm_info(&self, request: &Request) -> Value {
        let is_asked = request.content["target_name"].as_str().is_none_or(|it| it == JOBS_TARGET);
        let comms = self.comms.iter().filter(|_| is_asked);
        let comms: Map<_, _> =
            comms.map(|id| (id.clone(), json!({"target_name": JOBS_TARGET}))).collect();
        json!({"status": "ok", "comms": comms})
    }

    /// Comms have no replies, and neither has a request that is not known.
    fn comm(&mut self, request: &Request) -> Option<Value> {
        let (front, id) = (&self.hub.front, request.text("comm_id"));
        match request.kind() {
            "comm_open" if request.text("target_name") == JOBS_TARGET => {
                _ = self.comms.insert(id.into())
            }
            "comm_open" => front.publish("comm_close", json!({"comm_id": id, "data": {}}), request),
            "comm_close" => _ = self.comms.remove(id),
            "comm_msg" => {}
            _ => return None,
        }
        if self.comms.contains(id) {
            let data = json!({"jobs": self.hub.jobs.snapshots()});
            front.publish("comm_msg", json!({"comm_id": id, "data": data}), request);
        }
        None
    }
}

fn describe(Failure { kind, message, report }: &Failure) -> Value {
    let traceback: Vec<&str> = report.lines().collect();
    json!({"status": "error", "ename": kind, "evalue": message, "traceback": traceback})
}

/// Front ends count characters, and evcxr bytes.
fn code_and_cursor(request: &Request) -> (&str, usize) {
    let (code, cursor) = (request.text("code"), request.content["cursor_pos"].as_u64());
    let found = cursor.and_then(|cursor| code.char_indices().nth(cursor as usize));
    (code, found.map_or(code.len(), |(at, _)| at))
}

fn is_complete(code: &str) -> Value {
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
