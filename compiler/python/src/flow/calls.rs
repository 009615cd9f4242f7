//! What calls and stores do to variables, to libraries' settings and to random number generators.

use super::variables::UNBOUND;
use super::{Flow, package};
use crate::events::{Call, Chain, Effect, Kind, Root, Statement, Value};
use crate::known::{
    CARRIED, CARRIED_GENERATORS, CHANGE_FIRST, DOWNLOADERS, DRAWS, MUTATORS, OUTSIDE, PICKLERS,
    READ_ONLY, SEEDERS, SETTERS, STARTERS,
};

impl Flow<'_> {
    /// The dotted path of `chain`, if it starts at an imported name.
    pub(super) fn module_path(&self, chain: &Chain) -> Option<String> {
        let start = match &chain.root {
            Root::Module(path) => path,
            Root::Global(name) => self.names.get(name)?.iter().find_map(|&it| {
                if let Kind::Module { path, .. } = &self.bindings[it].kind {
                    Some(path)
                } else {
                    None
                }
            })?,
            Root::Other => return None,
        };
        Some(chain.attributes.iter().fold(start.clone(), |path, it| format!("{path}.{it}")))
    }

    pub(super) fn call(&mut self, call: &Call) {
        let (name, path) = (call.callee.name(), self.module_path(&call.callee));
        let first = call.positional.first().filter(|_| CHANGE_FIRST.has(name));
        first.into_iter().chain(call.keyword("out")).for_each(|it| self.change_all(it));
        if let ("setattr", [object, _, value]) = (name, &call.positional[..]) {
            for name in &object.held {
                let chain = Chain { root: Root::Global(name.clone()), ..Chain::default() };
                self.store(&chain, value, &None);
            }
        }
        match (&path, &call.callee.root) {
            (Some(path), _) => self.call_library(call, path),
            (None, Root::Global(root)) => self.call_variable(call, root),
            _ => {}
        }
        let path = path.unwrap_or_default();
        self.note_files(call, &path);
        if PICKLERS.has(&path) || name == "to_pickle" {
            self.read_definitions();
        }
        let has_own_state = self.unit().has_random_state || call.keyword("random_state").is_some();
        self.unit().has_random_state = has_own_state;
        let is_random = path.split('.').any(|it| it == "random") || package(&path) == "torch";
        if self.is_seeded && (is_random || DRAWS.has(name) && !has_own_state) {
            self.unit().effects.draws = true;
        }
        let plots = ["matplotlib", "pylab", "seaborn"].contains(&package(&path))
            || ["plot", "hist", "boxplot"].contains(&name);
        let logs = ["setLevel", "addHandler", "removeHandler", "setFormatter"].contains(&name);
        self.unit().effects.configures |= self.keeps_figures && plots || logs;
        match name {
            "Thread" | "Timer" | "Popen" | "Process" => {
                self.unit().running = Some(format!("`{name}`"))
            }
            "join" if call.positional.is_empty() => {
                _ = self.unit().running.take_if(|it| it != "`Popen`")
            }
            "wait" | "communicate" => _ = self.unit().running.take_if(|it| it == "`Popen`"),
            _ => {}
        }
    }

    fn change_all(&mut self, value: &Value) {
        value.held.iter().for_each(|name| self.change(name));
    }

    fn call_variable(&mut self, call: &Call, root: &str) {
        let bindings = self.bindings_of(root);
        if bindings == [UNBOUND] {
            return;
        }
        if bindings.iter().any(|&it| self.bindings[it].is_remote) {
            self.unit().effects.outside = true;
        }
        let mut arguments = Value::default();
        call.arguments().for_each(|it| arguments.absorb(it));
        let is_definition =
            |&it: &usize| matches!(self.bindings[it].kind, Kind::Function | Kind::Class);
        let changes_itself = match call.callee.attributes.is_empty() {
            true => !bindings.iter().all(is_definition),
            false => !READ_ONLY.has(call.callee.name()) || call.keyword("inplace").is_some(),
        };
        let callee = self.referents(&Value { called: vec![root.into()], ..Value::default() });
        let functions = self.functions;
        let bodies = Vec::from_iter(callee.code.union(&callee.called).map(|&it| &functions[it]));
        if bodies.iter().any(|it| it.changes_arguments) {
            self.change_all(&arguments);
            arguments.held.iter().for_each(|name| self.put_into(name, &arguments));
        }
        // The function may keep an argument in a global.
        if !arguments.held.is_empty() || !arguments.code.is_empty() {
            let globals = bodies.iter().flat_map(|it| &it.result.held);
            let changed =
                Vec::from_iter(globals.filter(|it| self.unit().stored_into.contains(*it)));
            changed.into_iter().for_each(|name| self.put_into(name, &arguments));
        }
        let is_chained = call.callee.has_call
            && READ_ONLY.has(call.callee.attributes.first().map_or("", |it| it));
        if changes_itself && !is_chained {
            self.change(root);
            self.put_into(root, &arguments);
            self.unit().stored_into.insert(root.into());
        }
    }

    fn call_library(&mut self, call: &Call, path: &str) {
        let name = call.callee.name();
        if OUTSIDE.has(path) || DOWNLOADERS.has(name) || call.keyword("download").is_some() {
            self.effect(&Effect::Outside);
        }
        if self.surroundings.has_module(package(path)) {
            call.arguments().for_each(|it| self.change_all(it));
            self.unit().effects.draws |= self.is_seeded;
        }
        if call.callee.has_call {
            return;
        }
        // sympy's `var` binds its symbols in the caller's globals.
        if path == "sympy.var" {
            self.effect(&Effect::BindsAny);
        }
        let is_mutator = MUTATORS.has(name) && path.matches('.').count() > 1;
        if SEEDERS.has(name) {
            self.is_seeded = true;
            let effects = &mut self.unit().effects;
            (effects.draws, effects.configures) = (true, true);
            if !CARRIED_GENERATORS.has(package(path))
                && !self.surroundings.has_module(package(path))
            {
                self.hold(format!("`{path}`"));
            }
        } else if STARTERS.has(path) && call.is_for_effect || path == "wandb.init" {
            self.hold(format!("`{path}`"));
        } else if (SETTERS.has(name) || is_mutator) && (call.is_for_effect || CARRIED.has(path)) {
            self.configure(path, &call.statement);
        }
    }

    pub(super) fn store(&mut self, chain: &Chain, value: &Value, statement: &Option<Statement>) {
        match (self.module_path(chain), &chain.root) {
            (Some(path), _) if !chain.has_call || CARRIED.has(&path) => {
                self.configure(&path, statement)
            }
            (None, Root::Global(name)) => {
                self.change(name);
                self.put_into(name, value);
                self.unit().stored_into.insert(name.clone());
            }
            _ => {}
        }
    }

    /// A decorator of the notebook may register the definition, and one of a library may too.
    pub(super) fn decorate(&mut self, chain: &Chain, value: &Value) {
        match (self.module_path(chain), &chain.root) {
            (Some(path), _) if chain.name().starts_with("register") => {
                self.hold(format!("`{path}`"))
            }
            (None, Root::Global(_)) => {
                let positional = vec![value.clone()];
                self.call(&Call { callee: chain.clone(), positional, ..Call::default() });
            }
            _ => {}
        }
    }

    /// Changes the state of a module. Later tasks get a copy of it, or repeat the statement, or
    /// else run in this process.
    pub(super) fn configure(&mut self, path: &str, statement: &Option<Statement>) {
        self.unit().effects.configures = true;
        self.has_moved |= path == "os.chdir" || path.starts_with("sys.path");
        self.has_changed_directory |= path == "os.chdir";
        self.keeps_figures |=
            ["matplotlib.use", "matplotlib.pyplot.switch_backend"].contains(&path);
        let is_replayed = |&it: &usize| {
            it == UNBOUND
                || matches!(self.bindings[it].kind, Kind::Module { is_replayed: true, .. })
        };
        let literal = statement.as_ref().filter(|it| {
            it.names.iter().all(|name| self.bindings_of(name).iter().all(is_replayed))
        });
        // seaborn also redefines matplotlib's colour codes.
        let is_carried = CARRIED.has(path);
        match literal {
            _ if self.surroundings.has_module(package(path)) => self.hold(format!("`{path}`")),
            Some(it) if !is_carried || package(path) == "seaborn" => {
                self.replay(&it.source, Vec::new())
            }
            _ if is_carried => {}
            _ => self.hold(format!("`{path}`")),
        }
    }
}
