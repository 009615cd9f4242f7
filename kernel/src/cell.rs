//! Cell evaluation through evcxr.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use evcxr::{CommandContext, Error, EvalCallbacks, EvalContext, EvalOutputs};
use kale_compiler::session::{Ledger, Origin, Revision};
use kale_core::context::{OWNER_VARIABLE, RUN_ID_VARIABLE, STORE_VARIABLE};
use kale_core::lock;
use kale_sources::write_runtime;

use crate::failure::Failure;
use crate::front::Bundle;
use crate::hub::Hub;
use crate::prepared::{
    Additions, Prepared, has_command, may_define_anything, may_define_type, rust_of,
};
use crate::{gpu, jobs, types};

/// rust-analyzer recurses as deep as the code is nested.
pub const STACK_BYTES: usize = 256 << 20;

/// Prompts the user and returns the input. The input is hidden if the flag is set.
pub type Ask<'a> = &'a dyn Fn(&str, bool) -> Option<String>;

pub struct Evaluator {
    hub: Arc<Hub>,
    starting: Option<JoinHandle<Result<CommandContext, Error>>>,
    context: Option<CommandContext>,
    /// The cells so far, in execution order. A cell that did not compile is empty.
    cells: Vec<String>,
    ledger: Ledger,
    /// Whether any cell may use the runtime.
    mentions_kale: bool,
    has_runtime_sources: bool,
    /// The implementations of `Store` that rustc does not accept.
    refused: BTreeSet<String>,
}

fn new_context(hub: &Hub) -> Result<CommandContext, Error> {
    let mut relay = Command::new(hub.folder.helper("relay"));
    relay
        .env(RUN_ID_VARIABLE, hub.folder.run_id())
        .env(STORE_VARIABLE, jobs::store_of(&hub.folder));
    relay.env(OWNER_VARIABLE, std::process::id().to_string());
    // All output goes through the relay, so evcxr's output channels are dropped.
    let (context, _) = EvalContext::with_subprocess_command(relay)?;
    let mut context = CommandContext::with_eval_context(context);
    context.execute(":load_config --quiet")?;
    Ok(context)
}

/// Catches rust-analyzer's panics on some code. evcxr then keeps the previous cell's state.
pub fn guarded<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
    let crashed = || Err("evcxr cannot analyse this cell; try giving its variables a type".into());
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| crashed())
}

impl Evaluator {
    /// Starts evcxr in the background, and returns at once.
    pub fn start(hub: Arc<Hub>) -> Evaluator {
        let shared = hub.clone();
        let starting =
            thread::Builder::new().stack_size(STACK_BYTES).spawn(move || new_context(&shared));
        Evaluator {
            hub,
            starting: starting.ok(),
            context: None,
            cells: Vec::new(),
            ledger: Ledger::default(),
            mentions_kale: false,
            has_runtime_sources: false,
            refused: BTreeSet::new(),
        }
    }

    /// Returns evcxr's context. A failed start is retried, since its cause may have been fixed.
    pub fn context(&mut self) -> Result<&mut CommandContext, Failure> {
        let started = self.starting.take().and_then(|thread| thread.join().ok()?.ok());
        let context = match self.context.take().or(started) {
            Some(context) => context,
            None => guarded(|| new_context(&self.hub)).map_err(Failure::cannot_start)?,
        };
        Ok(self.context.insert(context))
    }

    /// Evaluates a cell. `id` and `number` are the front end's id and execution count for the cell.
    pub fn evaluate(
        &mut self,
        code: &str,
        id: Option<String>,
        number: Option<usize>,
        ask: Ask<'_>,
    ) -> Result<Option<Bundle>, Failure> {
        let code = &code.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let cell = Origin { id, number: number.unwrap_or(self.cells.len() + 1) };
        if has_command(code, ":clear") {
            // evcxr clears its state even if the rest of the cell fails.
            self.ledger = Ledger::default();
        }
        self.ledger.renumber(&cell);
        let mut revision = Revision::new(&self.ledger, &cell, code, rust_of(code));
        if code.trim().is_empty() && !revision.has_changes() {
            return Ok(None);
        }
        self.context()?;
        let earlier = number.unwrap_or(0).saturating_sub(1);
        self.cells.resize(self.cells.len().max(earlier), String::new());
        self.cells.push(code.clone());
        self.mentions_kale |= code.contains("kale");
        lock(&self.hub.kernel_state).cells.clone_from(&self.cells);
        // This cell may fix the definition that made rustc reject an implementation.
        if may_define_type(code) || revision.has_changes() {
            self.refused.clear();
        }
        if has_command(code, ":restart") {
            // evcxr clears the variables, but restores its list of them unless the cell fails.
            _ = self.execute(":restart\n:fail", ask)?;
        }
        let (prepared, outputs) = self.compile_and_run(&mut revision, ask)?;
        let is_kept = outputs.is_ok();
        let mut outcome = self.conclude(outputs, &prepared);
        let variables = self.context()?.variables_and_types();
        let variables = Vec::from_iter(variables.map(|(name, it)| (name.into(), it.into())));
        let mut warnings = Vec::new();
        match &mut outcome {
            Err(failure) if !is_kept => failure.add_notes(revision.explain(&failure.subjects())),
            _ => warnings = revision.commit(&mut self.ledger, code, &variables),
        }
        for name in self.hub.take_lost_variables() {
            if variables.iter().all(|(kept, _)| *kept != name) {
                warnings.extend(self.ledger.discard(&name, &cell));
            }
        }
        warnings.iter().for_each(|it| self.hub.front.print(true, &format!("warning: {it}\n")));
        if let (Err(failure), false) = (&mut outcome, is_kept) {
            failure.add_notes(self.ledger.explain(&failure.subjects()));
        }
        if number.is_none() && !(is_kept && may_define_anything(code)) {
            // An uncounted cell would otherwise take the next cell's number.
            self.cells.pop();
        } else if !is_kept {
            self.cells.last_mut().expect("it was just added").clear();
        }
        let mut state = lock(&self.hub.kernel_state);
        state.cells.clone_from(&self.cells);
        state.in_force.clone_from(self.ledger.in_force());
        outcome
    }

    /// Gives the last cell to evcxr, and again for as long as the kernel can remove an error's cause.
    fn compile_and_run(
        &mut self,
        revision: &mut Revision,
        ask: Ask<'_>,
    ) -> Result<(Prepared, Result<EvalOutputs, Error>), Failure> {
        let mut types = BTreeMap::new();
        loop {
            lock(&self.hub.kernel_state).in_force = revision.in_force();
            let prepared = self.prepare(revision, types.values().cloned().collect())?;
            let outputs = self.execute(&prepared.text, ask)?;
            if let Err(Error::CompilationErrors(errors)) = &outputs {
                let source = std::fs::read_to_string(self.hub.folder.join("evcxr/src/lib.rs"));
                let file = self.hub.folder.join("cell/lib.rs").display().to_string();
                let errors = Vec::from_iter(errors.iter().map(|it| &it.json));
                if revision.remove_broken(&source.unwrap_or_default(), &file, &errors) {
                    // The types may have come from a definition that is now gone.
                    types.clear();
                    continue;
                }
            }
            let refused = prepared.refused_in(&outputs);
            if !refused.is_empty() {
                self.refused.extend(refused);
                continue;
            }
            let untyped = types::unknown_in(&outputs).filter(|name| !types.contains_key(name));
            match untyped.and_then(|name| Some((self.ask_rustc(revision, &name)?, name))) {
                Some((statement, name)) => _ = types.insert(name, statement),
                None => return Ok((prepared, outputs)),
            }
        }
    }

    /// Evaluates an expression without recording it as a cell.
    pub fn peek(&mut self, code: &str) -> Result<Option<Bundle>, Failure> {
        let outputs = self.execute(code, &|_, _| None)?;
        self.conclude(outputs, &Prepared::plain(code))
    }

    /// Prepares the last cell for evcxr, and appends `statements` to its code.
    fn prepare(&mut self, revision: &Revision, statements: String) -> Result<Prepared, Failure> {
        let code = self.cells.last().expect("it was just added").clone();
        let placed = revision.insertions();
        let mut additions = Additions { statements, placed, ..Additions::default() };
        if !self.mentions_kale && additions.statements.is_empty() {
            return Ok(Prepared::with(&code, additions, None));
        }
        let session = lock(&self.hub.kernel_state).session();
        if let Some(features) = session.runtime_features() {
            additions.commands = self.runtime_commands(&features, session.implies_candle())?;
            let mut implementations = session.store_implementations();
            implementations.retain(|line| !self.refused.contains(line));
            additions.implementations = Some(implementations);
        }
        Ok(Prepared::with(&code, additions, session.final_expression()))
    }

    /// Returns a statement that annotates the variable `name` with the type that rustc infers.
    fn ask_rustc(&mut self, revision: &Revision, name: &str) -> Option<String> {
        let probing = self.prepare(revision, types::probe(name)).ok()?;
        let context = self.context().ok()?;
        let errors = guarded(|| context.check(&probing.text)).ok()?;
        types::annotation(name, &probing.source, &errors)
    }

    /// The `:dep` lines that the kernel adds for the user.
    fn runtime_commands(
        &mut self,
        features: &[&str],
        with_candle: bool,
    ) -> Result<String, Failure> {
        let sources = self.hub.folder.join("runtime");
        if !self.has_runtime_sources {
            write_runtime(&sources).map_err(|error| Failure::plain("Error", error.to_string()))?;
            self.has_runtime_sources = true;
        }
        let path = toml::Value::from(sources.join("runtime/kale").display().to_string());
        let candle = if with_candle { ":dep candle-core = \"*\"\n" } else { "" };
        Ok(format!("{candle}:dep kale = {{ path = {path}, features = {features:?} }}\n"))
    }

    fn execute(&mut self, code: &str, ask: Ask<'_>) -> Result<Result<EvalOutputs, Error>, Failure> {
        let hub = self.hub.clone();
        let context = self.context()?;
        let relay = context.process_handle();
        let mut callbacks = EvalCallbacks {
            input_reader: &|request| {
                let answer = ask(&request.prompt, request.is_password).unwrap_or_else(|| {
                    // The cell must not continue as if the user had entered an empty line.
                    hub.end_runner("it asked for input, which this front end cannot give");
                    _ = lock(&relay).wait();
                    String::new()
                });
                answer.replace('\n', " ")
            },
        };
        loop {
            hub.take_outcome();
            let outputs = guarded(|| context.execute_with_callbacks(code, &mut callbacks));
            if outputs.is_ok() || !hub.has_lost_variable() {
                return Ok(outputs);
            }
        }
    }

    fn conclude(
        &self,
        outputs: Result<EvalOutputs, Error>,
        prepared: &Prepared,
    ) -> Result<Option<Bundle>, Failure> {
        let outcome = self.hub.take_outcome();
        let outputs = outputs
            .map_err(|error| Failure::of_evcxr(error, outcome.ended, prepared, self.cells.len()))?;
        if let Some(time) = outputs.timing {
            self.hub.front.print(true, &format!("Took {} ms\n", time.as_millis()));
        }
        // Any output from evcxr itself is the response to a command.
        let answer: Bundle = outputs
            .content_by_mime_type
            .into_iter()
            .map(|(mime, text)| (mime, text.into()))
            .collect();
        let answer = Some(answer).filter(|answer| !answer.is_empty());
        if outcome.error.is_none() && outcome.result.is_none() {
            return Ok(answer);
        }
        answer.into_iter().for_each(|answer| self.hub.front.display(None, answer.into()));
        let Some(mut failure) = outcome.error else { return Ok(outcome.result) };
        gpu::explain(&self.hub.folder, &mut failure.message);
        let compiled = std::fs::read_to_string(self.hub.folder.join("cell/lib.rs"));
        Err(Failure::of_failure(failure, &compiled.unwrap_or_default(), &self.cells))
    }

    /// Adds the runtime's `:dep` line if `code` is the first to use it. Also returns the offset.
    pub fn for_analysis(&mut self, code: &str) -> Option<(String, usize)> {
        let is_first =
            code.contains("kale::") && !self.cells.iter().any(|cell| cell.contains("kale::"));
        let commands =
            if is_first { self.runtime_commands(&["train"], false).ok()? } else { String::new() };
        Some((format!("{commands}{code}"), commands.len()))
    }
}
