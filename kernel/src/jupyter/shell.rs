//! Answers the requests of the shell socket, one after another.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crossbeam_channel::Receiver;
use serde_json::{Map, Value, json};

use super::comms::Comms;
use super::history::History;
use super::sockets::Stdin;
use super::{control, typing};
use crate::cell::Evaluator;
use crate::commands::Commands;
use crate::failure::Failure;
use crate::front::{Bundle, PLAIN};
use crate::hub::Hub;
use crate::includes::Includes;
use crate::notebook;
use crate::request::{Request, message};

/// How long the rest of a "run all" may take to arrive after a cell has failed.
const ABORT_WINDOW: Duration = Duration::from_millis(50);

pub struct Shell {
    hub: Arc<Hub>,
    requests: Receiver<Request>,
    stdin: Stdin,
    evaluator: Evaluator,
    history: History,
    comms: Comms,
    includes: Includes,
    /// The requests that were waiting when a cell failed.
    behind_failure: VecDeque<Request>,
}

impl Shell {
    pub fn new(hub: Arc<Hub>, requests: Receiver<Request>, stdin: Stdin) -> Shell {
        let evaluator = Evaluator::start(hub.clone());
        let (history, comms, includes, behind_failure) = Default::default();
        Shell { hub, requests, stdin, evaluator, history, comms, includes, behind_failure }
    }

    /// Serves requests until a shutdown request arrives, and returns that request unanswered.
    pub fn serve(&mut self) -> Option<Request> {
        let front = self.hub.front.clone();
        loop {
            let is_aborted = !self.behind_failure.is_empty();
            let request = self.behind_failure.pop_front().or_else(|| self.requests.recv().ok())?;
            if request.kind() == "shutdown_request" {
                return Some(request);
            }
            front.serve(&request, || self.reply(&request, is_aborted));
        }
    }

    /// Returns `None` for comm messages and unknown requests, which have no reply.
    fn reply(&mut self, request: &Request, is_aborted: bool) -> Option<Value> {
        Some(match request.kind() {
            "kernel_info_request" => control::kernel_info(),
            "interrupt_request" => control::interrupt(&self.hub),
            "execute_request" if is_aborted => self.abort(request),
            "execute_request" => self.execute(request),
            "complete_request" => typing::complete(&self.hub, &mut self.evaluator, request),
            "inspect_request" => typing::inspect(&self.hub, &mut self.evaluator, request),
            "is_complete_request" => typing::is_complete(request.text("code")),
            "history_request" => self.history.answer(request),
            "comm_info_request" => self.comms.info(request),
            "comm_open" | "comm_msg" | "comm_close" => {
                self.comms.handle_message(request, &self.hub);
                return None;
            }
            _ => return None,
        })
    }

    /// Answers an execution that was waiting behind a failure, without running it.
    fn abort(&self, request: &Request) -> Value {
        let reason = "this cell has not run, because an earlier cell has failed";
        if !request.flag("silent", false) {
            // A front end shows the reply's count, so the cell would seem to have run.
            let content = json!({"name": "stderr", "text": format!("{reason}\n")});
            self.hub.front.publish("stream", content, Some(request));
        }
        let mut reply = error_reply(&Failure::plain("ExecutionAborted", reason));
        reply["execution_count"] = self.history.count().into();
        reply
    }

    fn execute(&mut self, request: &Request) -> Value {
        let (front, code) = (self.hub.front.clone(), request.text("code"));
        let is_silent = request.flag("silent", false);
        let is_counted = !is_silent && request.flag("store_history", true);
        if is_counted {
            self.history.add(code);
        }
        let count = self.history.count();
        front.set_muted(is_silent);
        if !is_silent {
            front.show_under(request);
        }
        front.output("execute_input", json!({"code": code, "execution_count": count}));
        let mut reply = match self.run(request, is_counted.then_some(count)) {
            Ok(result) => {
                if let Some(data) = result.map(with_text) {
                    if is_counted {
                        self.history.set_result(data[PLAIN].as_str());
                    }
                    let content = json!({"data": data, "metadata": {}, "execution_count": count});
                    front.output("execute_result", content);
                }
                json!({"status": "ok", "payload": [], "user_expressions": self.expressions(request)})
            }
            Err(failure) => {
                front.output("error", error_output(&failure));
                if !is_silent && request.flag("stop_on_error", true) {
                    let abort_window =
                        std::iter::from_fn(|| self.requests.recv_timeout(ABORT_WINDOW).ok());
                    self.behind_failure.extend(abort_window);
                }
                error_reply(&failure)
            }
        };
        front.set_muted(false);
        reply["execution_count"] = count.into();
        reply
    }

    fn run(&mut self, request: &Request, number: Option<usize>) -> Result<Option<Bundle>, Failure> {
        let Shell { hub, stdin, evaluator, includes, .. } = self;
        let ask = |prompt: &str, password: bool| {
            if !request.flag("allow_stdin", true) {
                return None;
            }
            stdin.answers.try_iter().for_each(drop);
            let content = json!({"prompt": prompt, "password": password});
            stdin.questions.send(message("input_request", content, Some(request))).ok()?;
            while !hub.is_interrupted() {
                if let Ok(answer) = stdin.answers.recv_timeout(Duration::from_millis(100)) {
                    return Some(answer.text("value").to_owned());
                }
            }
            None
        };
        let (code, cell_id) = (request.text("code"), request.cell_id());
        let id = cell_id.map(String::from).or_else(|| notebook::saved_id(code));
        let mut evaluate = |cell: &str, id: Option<String>| {
            hub.run_request(|| {
                evaluator.evaluate(&Commands { hub, cell, cell_id }.run()?, id, number, &ask)
            })
        };
        let Some(included) = includes.of_cell(code, cell_id)? else { return evaluate(code, id) };
        for (name, cell) in included {
            let locate =
                |it: Failure| Failure { report: format!("In {name}\n{}", it.report), ..it };
            let id = id.as_ref().map(|id| format!("{id} {name}"));
            if let Some(result) = evaluate(&cell, id).map_err(locate)? {
                hub.front.display(None, with_text(result).into());
            }
        }
        Ok(None)
    }

    fn expressions(&mut self, request: &Request) -> Map<String, Value> {
        let asked = request.content["user_expressions"].as_object().into_iter().flatten();
        let evaluate = |(name, code): (&String, &Value)| {
            let code = code.as_str().unwrap_or_default();
            let value = match self.hub.run_request(|| self.evaluator.peek(code)) {
                Ok(data) => {
                    json!({"status": "ok", "data": data.unwrap_or_default(), "metadata": {}})
                }
                Err(failure) => error_reply(&failure),
            };
            (name.clone(), value)
        };
        asked.map(evaluate).collect()
    }
}

/// A result must have plain text, which is all that a console can show.
fn with_text(mut result: Bundle) -> Bundle {
    let types = Vec::from_iter(result.keys().cloned()).join(", ");
    result.entry(PLAIN).or_insert_with(|| format!("<{types}>").into());
    result
}

/// JupyterLab saves this content unchanged, and an extra key would make the notebook invalid.
fn error_output(Failure { kind, message, report }: &Failure) -> Value {
    json!({"ename": kind, "evalue": message, "traceback": Vec::from_iter(report.lines())})
}

fn error_reply(failure: &Failure) -> Value {
    let mut reply = error_output(failure);
    reply["status"] = "error".into();
    reply
}
