//! The `let`s of a `pipeline-parameters` cell that a run can set.

use std::ops::Range;

use kale_plan::{Parameter, ParameterKind};
use quote::ToTokens;
use syn::spanned::Spanned;
use syn::{Expr, Lit, Stmt, UnOp};

use crate::scan::plain_binding;
use crate::syntax::name_of;

/// A `let` with a literal value.
pub(super) struct Declaration {
    pub parameter: Parameter,
    pub name_bytes: Range<usize>,
    pub value_bytes: Range<usize>,
}

pub(super) fn read(statement: &Stmt) -> Option<Declaration> {
    let Stmt::Local(local) = statement else { return None };
    let (binding, annotation) = plain_binding(&local.pat)?;
    let value = &local.init.as_ref()?.expr;
    let (default, type_name) = literal(value)?;
    let annotation = annotation.map(|it| it.to_token_stream().to_string());
    if type_name == "String" && annotation.as_ref().is_some_and(|name| !name.ends_with("String")) {
        return None;
    }
    let type_name = annotation.filter(|name| is_number(name)).unwrap_or(type_name);
    Some(Declaration {
        parameter: Parameter {
            name: name_of(&binding.ident),
            kind: kind_of(&type_name),
            type_name,
            default,
        },
        name_bytes: binding.ident.span().byte_range(),
        value_bytes: value.span().byte_range(),
    })
}

fn is_number(type_name: &str) -> bool {
    let size = type_name.strip_prefix(['i', 'u', 'f']);
    size.is_some_and(|size| size == "size" || size.parse::<u8>().is_ok())
}

pub(crate) fn kind_of(type_name: &str) -> ParameterKind {
    match type_name {
        "bool" => ParameterKind::Bool,
        "f32" | "f64" => ParameterKind::Float,
        _ if is_number(type_name) => ParameterKind::Integer,
        _ => ParameterKind::String,
    }
}

/// A literal's value as `-p` would take it, and its likely type.
fn literal(expr: &Expr) -> Option<(String, String)> {
    let number = |digits: &str, suffix: &str, otherwise: &str| {
        Some((digits.into(), if suffix.is_empty() { otherwise } else { suffix }.into()))
    };
    let owned = |inner: &Expr| {
        literal(inner)
            .filter(|(_, type_name)| type_name == "&str")
            .map(|(text, _)| (text, "String".into()))
    };
    match expr {
        Expr::Lit(it) => match &it.lit {
            Lit::Int(it) => number(it.base10_digits(), it.suffix(), "i32"),
            Lit::Float(it) => number(it.base10_digits(), it.suffix(), "f64"),
            Lit::Bool(it) => Some((it.value.to_string(), "bool".into())),
            Lit::Char(it) => Some((it.value().into(), "char".into())),
            Lit::Str(it) => Some((it.value(), "&str".into())),
            _ => None,
        },
        Expr::Paren(inner) => literal(&inner.expr),
        Expr::Unary(minus) if matches!(minus.op, UnOp::Neg(_)) => literal(&minus.expr)
            .filter(|(digits, type_name)| is_number(type_name) && !digits.starts_with('-'))
            .map(|(digits, type_name)| (format!("-{digits}"), type_name)),
        Expr::MethodCall(call)
            if ["to_string", "to_owned", "into"].iter().any(|m| call.method == m) =>
        {
            owned(&call.receiver)
        }
        Expr::Call(call) => match call.func.to_token_stream().to_string().as_str() {
            "String :: from" => owned(call.args.first()?),
            "String :: new" => Some((String::new(), "String".into())),
            _ => None,
        },
        _ => None,
    }
}
