//! Turns the statements of one cell into a unit and its variables.

use kale_plan::cache_keys::HOLE;
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::{Expr, Stmt};

use super::effects;
use super::files::Files;
use super::local_macros::LocalMacro;
use super::parameters::{self, Declaration};
use super::reader::Reader;
use super::{Unit, Use, Variable};
use crate::diagnostic::{Code, Diagnostic, Span};
use crate::outline::SectionKind;
use crate::scan::text::{GAP, Text};
use crate::scan::{Facts, Local, Scanner, SideEffect};
use crate::syntax::commands::Preamble;
use crate::syntax::{cfg, span_of};

impl Reader<'_> {
    /// `format` is the format string for a final expression, or `None` if the cell ends in an item.
    pub(super) fn statements(
        &mut self,
        mut unit: Unit,
        statements: &[&Stmt],
        macros: Vec<LocalMacro>,
        kind: SectionKind,
        format: Option<&str>,
    ) {
        let mut scanner = Scanner::new(&self.names);
        let (mut setups, mut warnings) = (Vec::new(), Vec::new());
        for statement in statements {
            let side_effects = std::mem::take(&mut scanner.facts.side_effects);
            let above = scanner.locals.len();
            scanner.visit_stmt(statement);
            warnings.extend(self.check_conditional(unit.cell, statement, &scanner.locals, above));
            if scanner.facts.side_effects.contains(&SideEffect::SetsLogger)
                && unit.lift.is_none()
                && self.is_self_contained(statement)
            {
                scanner.facts.side_effects.clear();
                setups.push((self.flow.units.len(), span_of(unit.cell, statement)));
            }
            scanner.facts.side_effects.extend(side_effects);
            unit.statements.push(statement.span().byte_range());
        }
        let Scanner { mut facts, locals, .. } = scanner;
        self.flow.setups.extend(setups);
        self.diagnostics.extend(warnings);
        self.read_source_files(&mut facts);
        self.call_macros(&mut unit, &macros, &mut facts);
        if let Some(format) = format.filter(|_| statements.last().is_some_and(|it| has_value(it))) {
            unit.result = unit.statements.pop().map(|bytes| (bytes, format.into()));
        }
        // As in evcxr, the cells below an `.await` stay inside the runtime, and so can spawn tasks.
        unit.is_async = facts.awaits || self.flow.units.last().is_some_and(|above| above.is_async);
        self.find_effects(&mut unit, &facts);
        self.resolve_references(&mut unit, &facts);
        let sites = self.flow.file_sites.len();
        self.note_sites(unit.cell, &facts, &Self::pattern_of);
        // These paths were resolved with the defaults of the cell's parameters; a run may differ.
        for site in
            self.flow.file_sites[sites..].iter_mut().filter(|_| kind == SectionKind::Parameters)
        {
            site.paths = site.paths.iter().map(|(_, usage)| (GAP.into(), *usage)).collect();
        }
        if kind == SectionKind::Metrics {
            unit.metrics.extend(unit.uses.keys());
        }
        let mut declarations = Vec::new();
        if kind == SectionKind::Parameters {
            declarations = self.declarations(unit.cell, statements);
            // Only a step can store a value for Python.
            let mut crossing = self.notebook.borders.values().flatten();
            unit.is_replayed = declarations.len() == statements.len()
                && unit.preamble.is_empty()
                && !crossing.any(|name| declarations.iter().any(|it| it.parameter.name == *name));
        }
        self.define(&mut unit, locals, declarations, kind);
        self.keep_macros(&mut unit, macros);
        unit.metrics.iter().for_each(|&variable| self.flow.variables[variable].is_metric = true);
        if let Some(&first) = statements.first() {
            self.diagnostics.extend(self.flow.check_reach(&facts, &span_of(unit.cell, first)));
        }
        self.flow.scopes.note(&facts);
        self.flow.used_above.extend(facts.mentions);
        self.flow.called_above.extend(facts.members);
        self.flow.function_values.extend(facts.function_values);
        self.flow.units.push(unit);
    }

    /// Whether `statement` only sets up a logger, and can be repeated without the rest of its cell.
    fn is_self_contained(&self, statement: &Stmt) -> bool {
        let mut scanner = Scanner::new(&self.names);
        scanner.visit_stmt(statement);
        let Scanner { facts, locals, .. } = scanner;
        let is_own = |name: &String| {
            self.names.items.contains(name) && !self.names.imports.contains_key(name)
        };
        let prints = ["print!", "println!"].iter().any(|&name| facts.mentions.contains(name));
        let ends_well = !matches!(statement, Stmt::Macro(_));
        (facts.references.iter().all(|it| it.name.starts_with(char::is_uppercase))
            && locals.is_empty())
            && (facts.side_effects.len() == 1 && facts.files.is_empty() && !facts.awaits)
            && (!facts.mentions.iter().any(is_own) && !prints && ends_well)
    }

    fn variable_text(&self, name: &str) -> Option<String> {
        self.live.get(name).map(|&variable| self.flow.variables[variable].text.clone())
    }

    fn pattern_of(&self, name: &str) -> Option<String> {
        let variable = self.live.get(name).map(|&id| self.flow.variables[id].pattern.clone());
        variable.or_else(|| effects::constant(&self.flow.scopes, name, 0))
    }

    /// Rejects a `let` that shadows a variable in some builds only. `locals[first..]` are the names
    /// that the `let` binds.
    fn check_conditional(
        &self,
        cell: usize,
        statement: &Stmt,
        locals: &[Local],
        first: usize,
    ) -> Option<Diagnostic> {
        let Stmt::Local(local) = statement else { return None };
        let hides = |it: &&Local| self.live.contains_key(&it.name);
        let name = &locals[first..]
            .iter()
            .find(hides)
            .filter(|_| cfg::is_on(&local.attrs).is_none())?
            .name;
        let message = format!("whether this `let` hides the `{name}` above depends on the build");
        let error = Diagnostic::error(Code::Unsupported, message).at(&span_of(cell, &local.pat));
        Some(error.help(format!("write `let {name} = if cfg!(…) {{ … }} else {{ {name} }};`")))
    }

    fn find_effects(&self, unit: &mut Unit, facts: &Facts) {
        let folder = self.notebook.folder();
        if unit.has_code() {
            let text = |name: &str| self.variable_text(name);
            let used = facts.references.iter().filter_map(|it| self.live.get(&it.name));
            let held = used.flat_map(|&id| self.flow.variables[id].own_types.iter().copied());
            unit.effects =
                self.calls.effects(&self.flow.scopes, facts, &text, held.collect(), folder);
        }
        for preamble in &unit.preamble {
            match preamble {
                Preamble::SetVariable(..) => {
                    _ = unit.effects.side_effects.insert(SideEffect::SetsEnvironment)
                }
                Preamble::Shell(line) => {
                    unit.effects.files.unknown = true;
                    unit.effects.side_effects.insert(SideEffect::StartsProcess);
                    let words = line.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
                    words.for_each(|word| unit.effects.files.add_text(word, folder));
                }
            }
        }
    }

    fn resolve_references(&mut self, unit: &mut Unit, facts: &Facts) {
        let index = self.flow.units.len();
        for reference in &facts.references {
            let span = Span { cell: unit.cell, bytes: reference.bytes.clone() };
            let Some(&id) = self.live.get(&reference.name) else {
                if reference.is_certain && !self.names.items.contains(&reference.name) {
                    let own = facts.binds.iter().chain(&self.names.items);
                    self.unknown.add(&reference.name, span, self.live.keys().chain(own));
                }
                continue;
            };
            let variable = &mut self.flow.variables[id];
            let found = unit.uses.entry(id).or_insert_with(|| {
                variable.users.push(index);
                Use { span, may_write: false, only_drops: false }
            });
            found.may_write |= reference.may_rebind || (reference.may_write && variable.is_mut);
            variable.own_types.extend(&unit.effects.own_types);
            if reference.may_rebind {
                variable.pattern = GAP.into();
            }
            if !reference.is_file_argument || variable.text.contains(GAP) {
                unit.effects.files.add(&variable.paths);
            }
        }
    }

    fn declarations(&mut self, cell: usize, statements: &[&Stmt]) -> Vec<Declaration> {
        let mut declarations: Vec<Declaration> = Vec::new();
        for statement in statements {
            let Some(declaration) = parameters::read(statement) else {
                if let Stmt::Local(local) = statement {
                    let message = "a run cannot set this, since it is not one name with a literal";
                    let warning = Diagnostic::warning(Code::NotAParameter, message);
                    let help = "a parameter is a number, a `bool`, a string, a list or an `Option`, as in \
                         `let rate = 0.1;` or `let limit: Option<u32> = None;`";
                    self.diagnostics.push(warning.at(&span_of(cell, &local.pat)).help(help));
                }
                continue;
            };
            let name = &declaration.parameter.name;
            let above = self.flow.parameters();
            if above.chain(declarations.iter().map(|it| &it.parameter)).any(|it| it.name == *name) {
                let error = Diagnostic::error(
                    Code::BadParameter,
                    format!("`{name}` is a parameter already"),
                );
                let span = Span { cell, bytes: declaration.name_bytes.clone() };
                self.diagnostics.push(error.at(&span).help("remove one of the two, or rename it"));
            }
            declarations.push(declaration);
        }
        declarations
    }

    fn define(
        &mut self,
        unit: &mut Unit,
        locals: Vec<Local>,
        declarations: Vec<Declaration>,
        kind: SectionKind,
    ) {
        let index = self.flow.units.len();
        let first = self.flow.variables.len();
        let mut variables: Vec<Variable> =
            locals.iter().map(|local| self.variable(unit, local)).collect();
        for Declaration { parameter, name_bytes, value_bytes } in declarations {
            if let Some(variable) = variables.iter_mut().find(|it| it.span.bytes == name_bytes) {
                // A run may set the parameter to any path.
                variable.paths.unknown |= !variable.paths.is_empty();
                variable.text = GAP.into();
                let is_fixed = !variable.is_mut;
                variable.pattern =
                    if is_fixed { format!("{HOLE}{}{HOLE}", variable.name) } else { GAP.into() };
                variable.parameter = Some((parameter, value_bytes));
            }
        }
        // This cell's variables may derive from a parameter, of which only the default is known.
        if variables.iter().any(|it| it.parameter.is_some()) && !unit.is_replayed {
            for variable in variables.iter_mut().filter(|it| it.parameter.is_none()) {
                (variable.text, variable.pattern) = (GAP.into(), GAP.into());
            }
            unit.effects.files.unknown |= !unit.effects.files.is_empty();
        }
        // A border's `let` has only a placeholder for Python's value.
        for variable in variables.iter_mut().filter(|_| unit.is_border) {
            (variable.text, variable.pattern, variable.paths) =
                (GAP.into(), GAP.into(), Files::default());
        }
        self.flow.variables.extend(variables);
        unit.variables = first..self.flow.variables.len();
        for (id, local) in (first..).zip(&locals) {
            let Some(old) = self.live.insert(local.name.clone(), id) else { continue };
            let variable = &mut self.flow.variables[old];
            variable.is_shadowed = true;
            if old < first && !unit.is_replayed && !unit.uses.contains_key(&old) {
                variable.users.push(index);
                let span = Span { cell: unit.cell, bytes: local.bytes.clone() };
                unit.uses.insert(old, Use { span, may_write: false, only_drops: true });
            }
        }
        let survivors = (first..).zip(&locals).filter(|(id, local)| self.live[&local.name] == *id);
        unit.defines = survivors.clone().map(|(id, _)| id).collect();
        for (id, local) in survivors.clone() {
            self.flow.variables[id].may_be_model = local.waits && self.flow.trains();
        }
        if kind == SectionKind::Metrics {
            unit.metrics.retain(|&id| !self.flow.variables[id].is_shadowed);
            unit.metrics.extend(survivors.filter(|(_, local)| local.is_read).map(|(id, _)| id));
        }
    }

    fn variable(&self, unit: &Unit, local: &Local) -> Variable {
        let folder = self.notebook.folder();
        let value_of = |name: &str| {
            self.variable_text(name).or_else(|| effects::constant(&self.flow.scopes, name, 0))
        };
        let text = local.text.resolve(&value_of);
        let mut paths = Files::default();
        paths.add_text(&text, folder);
        let held: &[Text] = if text.contains(GAP) { &local.holds } else { &[] };
        for held in held {
            match held.as_name().and_then(|name| self.live.get(name)) {
                Some(&other) => paths.add(&self.flow.variables[other].paths),
                None => paths.add_text(&held.resolve(&value_of), folder),
            }
        }
        // The call that starts the job may be inside one of the notebook's functions.
        let is_job_cell = unit.effects.side_effects.contains(&SideEffect::StartsJob);
        let span = Span { cell: unit.cell, bytes: local.bytes.clone() };
        Variable {
            is_mut: local.is_mut,
            may_be_job: local.may_be_job || (is_job_cell && local.calls_own_code),
            text,
            pattern: local.text.resolve(&|name| self.pattern_of(name)),
            paths,
            own_types: unit.effects.own_types.clone(),
            ..Variable::new(&local.name, span, self.flow.units.len())
        }
    }
}

/// Whether a last statement may have a value to show.
fn has_value(statement: &Stmt) -> bool {
    let prints = |call: &syn::Macro| {
        ["print", "println", "eprint", "eprintln", "assert", "assert_eq", "panic"]
            .iter()
            .any(|name| call.path.is_ident(name))
    };
    match statement {
        Stmt::Expr(Expr::ForLoop(_) | Expr::While(_) | Expr::Assign(_), _) => false,
        Stmt::Expr(Expr::If(branch), None) => branch.else_branch.is_some(),
        Stmt::Expr(Expr::Macro(call), None) => !prints(&call.mac),
        Stmt::Expr(Expr::Block(block), None) => block.block.stmts.last().is_some_and(has_value),
        Stmt::Expr(_, None) => true,
        Stmt::Macro(call) => call.semi_token.is_none() && !prints(&call.mac),
        _ => false,
    }
}
