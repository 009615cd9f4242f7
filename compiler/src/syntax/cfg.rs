//! Evaluates the `#[cfg]` attributes that have the same value in every build of a notebook.

use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, Lit, Meta, Token};

pub(crate) fn is_conditional(attributes: &[Attribute]) -> bool {
    attributes.iter().any(|it| it.path().is_ident("cfg"))
}

/// Whether the code is compiled. `None` if the answer depends on the build, as for an architecture.
pub(crate) fn is_on(attributes: &[Attribute]) -> Option<bool> {
    let conditions = attributes.iter().filter(|it| it.path().is_ident("cfg"));
    all(conditions.map(|it| holds(&it.parse_args().ok()?)))
}

fn all(parts: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let parts = Vec::from_iter(parts);
    if parts.contains(&Some(false)) {
        Some(false)
    } else {
        (!parts.contains(&None)).then_some(true)
    }
}

fn holds(condition: &Meta) -> Option<bool> {
    let name = condition.path().get_ident()?.to_string();
    match condition {
        Meta::Path(_) => match name.as_str() {
            "unix" | "debug_assertions" => Some(true),
            "windows" | "test" | "doc" | "miri" => Some(false),
            _ => None,
        },
        Meta::NameValue(pair) => {
            let Expr::Lit(syn::ExprLit { lit: Lit::Str(value), .. }) = &pair.value else {
                return None;
            };
            match name.as_str() {
                "target_os" => Some(value.value() == "linux"),
                "target_family" => Some(value.value() == "unix"),
                "target_pointer_width" => Some(value.value() == "64"),
                "target_endian" => Some(value.value() == "little"),
                "feature" => Some(false),
                _ => None,
            }
        }
        Meta::List(list) => {
            let parts =
                list.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated).ok()?;
            let none = || all(parts.iter().map(|it| holds(it).map(|is_on| !is_on)));
            match name.as_str() {
                "all" => all(parts.iter().map(holds)),
                "any" => none().map(|none| !none),
                "not" => none(),
                _ => None,
            }
        }
    }
}
