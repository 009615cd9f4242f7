//! Whether a run's parameters make the argument of a `.cuda(…)` true.
//!
//! No code is run, so the evaluation covers only literals, names, logic and comparisons. If an
//! argument cannot be evaluated here and is true at run time, the job reports that the CUDA build
//! is missing.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use kale_core::parameter::Parameter as _;
use kale_plan::{Parameter, ParameterKind};
use proc_macro2::{Delimiter, Spacing, TokenStream, TokenTree};
use syn::{BinOp, Expr, Lit, UnOp};

use crate::flow::Flow;
use crate::notebook::Notebook;
use crate::syntax::is_mark;

/// The longest chain of names that is followed.
const MOST_HOPS: usize = 8;

#[derive(Clone, PartialEq, PartialOrd)]
enum Value {
    Bool(bool),
    Number(f64),
    Text(String),
}

/// The first cell with a `.cuda(…)` that is true, if the parameters are `given` these values.
pub(crate) fn first_true(
    notebook: &Notebook,
    flow: &Flow,
    given: &BTreeMap<String, String>,
) -> Option<usize> {
    if !flow.mentions_any(&["cuda"]) {
        return None;
    }
    let parameters =
        flow.parameters().filter_map(|it| Some((it.name.clone(), value_of(it, given)?)));
    let mut scope = Scope { parameters: parameters.collect(), ..Scope::default() };
    for unit in &flow.units {
        let source = &notebook.cell(unit.cell).source[unit.start..];
        scope.read(unit.cell, source.parse().unwrap_or_default());
    }
    let is_true = |argument: &Expr| scope.value(argument, 0) == Some(Value::Bool(true));
    scope.calls.iter().find(|(_, argument)| is_true(argument)).map(|(cell, _)| *cell)
}

fn value_of(parameter: &Parameter, given: &BTreeMap<String, String>) -> Option<Value> {
    let text = given.get(&parameter.name).unwrap_or(&parameter.default);
    match parameter.kind {
        ParameterKind::Bool => bool::parse(text).ok().map(Value::Bool),
        ParameterKind::String => Some(Value::Text(text.clone())),
        _ => f64::parse(text).ok().map(Value::Number),
    }
}

/// Ignores Rust's scopes: a function's argument `cuda` is assumed to be the parameter `cuda`.
#[derive(Default)]
struct Scope {
    parameters: BTreeMap<String, Value>,
    /// The last value that a `let` or `const` gives each name.
    bindings: BTreeMap<String, Expr>,
    calls: Vec<(usize, Expr)>,
}

impl Scope {
    fn read(&mut self, cell: usize, tokens: TokenStream) {
        let tokens = Vec::from_iter(tokens);
        for (index, token) in tokens.iter().enumerate() {
            match (token, &tokens[index + 1..]) {
                (TokenTree::Group(group), _) => self.read(cell, group.stream()),
                (dot, [TokenTree::Ident(name), TokenTree::Group(argument), ..])
                    if is_mark(dot, ".")
                        && name == "cuda"
                        && argument.delimiter() == Delimiter::Parenthesis =>
                {
                    self.calls.extend(syn::parse2(argument.stream()).ok().map(|it| (cell, it)));
                }
                (TokenTree::Ident(word), [TokenTree::Ident(name), rest @ ..])
                    if word == "let" || word == "const" || word == "static" =>
                {
                    let statement = rest.iter().take_while(|it| !is_mark(it, ";"));
                    let value = statement.skip_while(|it| !is_assignment(it)).skip(1).cloned();
                    let value = syn::parse2(value.collect()).ok();
                    self.bindings.extend(value.map(|it| (name.to_string(), it)));
                }
                _ => {}
            }
        }
    }

    fn value(&self, expr: &Expr, hops: usize) -> Option<Value> {
        let of = |expr: &Expr| self.value(expr, hops);
        match expr {
            Expr::Lit(it) => match &it.lit {
                Lit::Bool(it) => Some(Value::Bool(it.value)),
                Lit::Int(it) => it.base10_parse().ok().map(Value::Number),
                Lit::Float(it) => it.base10_parse().ok().map(Value::Number),
                Lit::Str(it) => Some(Value::Text(it.value())),
                _ => None,
            },
            Expr::Paren(it) => of(&it.expr),
            Expr::Reference(it) => of(&it.expr),
            Expr::Path(it) => {
                let name = it.path.get_ident()?.to_string();
                let bound =
                    || self.value(self.bindings.get(&name).filter(|_| hops < MOST_HOPS)?, hops + 1);
                self.parameters.get(&name).cloned().or_else(bound)
            }
            Expr::Unary(it) => match (it.op, of(&it.expr)?) {
                (UnOp::Not(_), Value::Bool(value)) => Some(Value::Bool(!value)),
                (UnOp::Deref(_), value) => Some(value),
                _ => None,
            },
            Expr::Binary(it) => combine(it.op, of(&it.left), of(&it.right)).map(Value::Bool),
            _ => None,
        }
    }
}

fn combine(operator: BinOp, left: Option<Value>, right: Option<Value>) -> Option<bool> {
    let holds: fn(Ordering) -> bool = match operator {
        BinOp::And(_) | BinOp::Or(_) => {
            let decisive = matches!(operator, BinOp::Or(_));
            let is_decided = [&left, &right].contains(&&Some(Value::Bool(decisive)));
            return if is_decided { Some(decisive) } else { left.and(right).map(|_| !decisive) };
        }
        BinOp::Eq(_) => Ordering::is_eq,
        BinOp::Ne(_) => Ordering::is_ne,
        BinOp::Lt(_) => Ordering::is_lt,
        BinOp::Le(_) => Ordering::is_le,
        BinOp::Gt(_) => Ordering::is_gt,
        BinOp::Ge(_) => Ordering::is_ge,
        _ => return None,
    };
    left?.partial_cmp(&right?).map(holds)
}

fn is_assignment(token: &TokenTree) -> bool {
    matches!(token, TokenTree::Punct(it) if it.as_char() == '=' && it.spacing() == Spacing::Alone)
}
