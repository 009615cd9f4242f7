//! Statically evaluates an expression that builds a string or a path.

use std::path::Path;

use syn::{BinOp, Expr, Lit};

use super::format_string::{self, Piece};
use super::{Scanner, macros};
use crate::syntax::name_of;

/// Limits the size of a concatenated string, which could otherwise double with each definition.
const MOST_PARTS: usize = 32;
const LONGEST_PATH: usize = 4096;

/// Methods that return the same string as another type.
const CONVERSIONS: &[&str] = &[
    "to_string",
    "to_owned",
    "into",
    "clone",
    "as_str",
    "as_ref",
    "as_path",
    "to_path_buf",
    "display",
    "to_str",
    "to_string_lossy",
    "unwrap",
    "expect",
];

/// A string, as far as it is known from the source.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Text(Vec<Part>);

#[derive(Clone, Debug, PartialEq)]
enum Part {
    Literal(String),
    /// A constant, or a variable of a cell above.
    Name(String),
    /// A directory, and a path relative to it.
    Join(Text, Text),
    Unknown,
}

/// The placeholder for an unknown part of a resolved string.
pub(crate) const GAP: char = '\0';

impl Text {
    pub fn unknown() -> Text {
        Text(vec![Part::Unknown])
    }

    pub fn name(name: &str) -> Text {
        Text(vec![Part::Name(name.into())])
    }

    pub(super) fn literal(text: &str) -> Text {
        if text.len() > LONGEST_PATH {
            Text::unknown()
        } else {
            Text(vec![Part::Literal(text.into())])
        }
    }

    fn then(mut self, more: Text) -> Text {
        self.0.extend(more.0);
        if self.size() > MOST_PARTS { Text::unknown() } else { self }
    }

    fn join(self, tail: Text) -> Text {
        Text::default().then(Text(vec![Part::Join(self, tail)]))
    }

    fn size(&self) -> usize {
        let size = |part: &Part| match part {
            Part::Join(folder, tail) => folder.size() + 1 + tail.size(),
            _ => 1,
        };
        self.0.iter().map(size).sum()
    }

    /// The name, if that is all that the text is.
    pub fn as_name(&self) -> Option<&str> {
        if let [Part::Name(name)] = &self.0[..] { Some(name) } else { None }
    }

    /// The string, with a [`GAP`] for each part that is not known.
    pub fn resolve(&self, value_of: &dyn Fn(&str) -> Option<String>) -> String {
        let parts = self.0.iter().map(|part| match part {
            Part::Literal(text) => text.clone(),
            Part::Name(name) => value_of(name).unwrap_or_else(|| GAP.into()),
            Part::Join(folder, tail) => match (folder.resolve(value_of), tail.resolve(value_of)) {
                // The call may be a slice's `join`, whose argument is not a path.
                (folder, tail) if folder.contains(GAP) => format!("{folder}/{tail}"),
                (folder, tail) => Path::new(&folder).join(tail).display().to_string(),
            },
            Part::Unknown => GAP.into(),
        });
        Some(parts.collect::<String>())
            .filter(|text| text.len() <= LONGEST_PATH)
            .unwrap_or(GAP.into())
    }
}

impl Scanner<'_> {
    /// Records `expr` if it builds a string, which may be a path for an unknown function.
    pub(super) fn note_text(&mut self, expr: &Expr) {
        let makes_text = match expr {
            Expr::Lit(literal) => matches!(literal.lit, Lit::Str(_)),
            Expr::MethodCall(call) => call.method == "join",
            Expr::Macro(call) => call.mac.path.is_ident("format"),
            _ => false,
        };
        if makes_text && !self.place.in_file_argument {
            let text = self.text_of(expr);
            self.facts.texts.push(text);
        }
    }

    pub fn text_of(&mut self, expr: &Expr) -> Text {
        match expr {
            Expr::Lit(literal) => match &literal.lit {
                Lit::Str(text) => Text::literal(&text.value()),
                Lit::Int(number) if !number.suffix().starts_with('f') => {
                    Text::literal(number.base10_digits())
                }
                _ => Text::unknown(),
            },
            Expr::Path(path) => path
                .path
                .get_ident()
                .map_or_else(Text::unknown, |name| self.text_named(&name_of(name))),
            Expr::Reference(inner) if inner.mutability.is_none() => self.text_of(&inner.expr),
            Expr::Paren(inner) => self.text_of(&inner.expr),
            Expr::Binary(sum) if matches!(sum.op, BinOp::Add(_)) && is_string(expr) => {
                self.text_of(&sum.left).then(self.text_of(&sum.right))
            }
            Expr::MethodCall(call) if CONVERSIONS.iter().any(|name| call.method == name) => {
                self.text_of(&call.receiver)
            }
            Expr::MethodCall(call) if call.method == "join" && call.args.len() == 1 => {
                let tail = self.text_of(&call.args[0]);
                self.text_of(&call.receiver).join(tail)
            }
            Expr::Call(call) if call.args.len() == 1 && is_constructor(&call.func) => {
                self.text_of(&call.args[0])
            }
            Expr::Macro(call) if call.mac.path.is_ident("format") => {
                self.formatted(&call.mac).unwrap_or_else(Text::unknown)
            }
            _ => Text::unknown(),
        }
    }

    fn text_named(&mut self, name: &str) -> Text {
        let is_imported = self.local_imports.keys().any(|key| key == name || key.ends_with('*'));
        match self.local(name) {
            Some(local) => local.text.clone(),
            None if is_imported => Text::unknown(),
            None => Text::name(name),
        }
    }

    fn formatted(&mut self, call: &syn::Macro) -> Option<Text> {
        let arguments = macros::arguments(call)?;
        if arguments.iter().any(|argument| matches!(argument, Expr::Assign(_))) {
            return None;
        }
        let template = macros::string(arguments.first()?)?.value();
        let mut values = arguments.iter().skip(1);
        let mut text = Text::default();
        for piece in format_string::pieces(&template) {
            let part = match piece {
                Piece::Literal(literal) => Text::literal(literal),
                Piece::Hole { argument, format } => {
                    let value = match argument {
                        "" => self.text_of(values.next()?),
                        name => self.text_named(name),
                    };
                    if format.is_empty() { value } else { Text::unknown() }
                }
            };
            text = text.then(part);
        }
        Some(text)
    }
}

/// Whether `expr` is clearly a string, so that a `+` in it is a concatenation.
fn is_string(expr: &Expr) -> bool {
    match expr {
        Expr::Lit(literal) => matches!(literal.lit, Lit::Str(_)),
        Expr::Binary(sum) => is_string(&sum.right) || is_string(&sum.left),
        Expr::MethodCall(call) => {
            ["to_string", "to_owned", "as_str"].iter().any(|it| call.method == it)
        }
        Expr::Reference(_) | Expr::Macro(_) => true,
        Expr::Call(call) => is_constructor(&call.func),
        _ => false,
    }
}

fn is_constructor(function: &Expr) -> bool {
    let Expr::Path(path) = function else { return false };
    let mut names = path.path.segments.iter().rev().map(|segment| segment.ident.to_string());
    let (last, owner) = (names.next().unwrap_or_default(), names.next().unwrap_or_default());
    matches!(
        (owner.as_str(), last.as_str()),
        ("Path" | "PlPath", "new") | ("PathBuf" | "String", "from") | ("", "Some")
    )
}
