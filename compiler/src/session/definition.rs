//! What one cell defines, divided as evcxr divides it.

use kale_plan::digest::digest;
use quote::ToTokens;
use syn::spanned::Spanned;
use syn::visit::Visit;
use syn::{Item, Stmt};

use super::shape::without_doc_comments;
use crate::notebook::Cell;
use crate::scan::imports;
use crate::syntax::{self, last_name, name_of, with_deep_stack};

/// The start of a line that only tells evcxr how to keep the cells' items.
pub const PLACEHOLDER: &str = "#[cfg(kale_placeholder)] ";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Kind {
    /// An item or a macro that evcxr keeps under its name.
    Named,
    /// An import with a name, and its path.
    Import(String),
    /// A glob or an `as _` import, which evcxr never removes.
    NamelessImport,
    /// An `impl`, or another item without a name. evcxr keeps it with the named item above it.
    Nameless { trait_name: Option<String> },
    /// A macro call, which may define items for workers. evcxr runs it as a statement.
    MacroCall,
}

#[derive(Clone, Debug)]
pub(super) struct Definition {
    pub kind: Kind,
    /// The name as it is written, or a name that is derived from the code. Of two definitions with
    /// one key, only the later is in force.
    pub key: String,
    /// The definition in a message, such as `fn area`.
    pub label: String,
    /// A digest of the code.
    pub version: String,
    /// The names whose presence in other code suggests that the code uses this definition.
    pub names: Vec<String>,
}

/// The top level of a cell.
#[derive(Default)]
pub(super) struct Contents {
    /// Each definition, with the byte at which it starts.
    pub definitions: Vec<(usize, Definition)>,
    pub variables: Vec<String>,
    /// The byte after the cell's commands and inner attributes.
    pub body: usize,
}

impl Contents {
    /// Reads the Rust code that starts at the byte `start`. Returns `None` if it does not parse.
    pub fn of(code: &str, start: usize) -> Option<Contents> {
        let cell = Cell::new(1, true, code, Vec::new());
        (cell.source == code).then_some(())?;
        with_deep_stack(|| {
            let parsed = syntax::parse(&cell, start).ok()?;
            let body = parsed.attributes.last().map_or(start, |it| it.span().byte_range().end);
            let mut contents = Contents { body, ..Contents::default() };
            for statement in &parsed.statements {
                if let Stmt::Local(local) = statement {
                    contents.visit_pat(&local.pat);
                }
                let placed = |it| (statement.span().byte_range().start, it);
                contents.definitions.extend(Definition::all_in(statement).into_iter().map(placed));
            }
            Some(contents)
        })
    }
}

impl Visit<'_> for Contents {
    fn visit_pat_ident(&mut self, pattern: &syn::PatIdent) {
        self.variables.push(pattern.ident.to_string());
    }
}

impl Definition {
    pub fn all_in(statement: &Stmt) -> Vec<Definition> {
        match statement {
            Stmt::Item(item) => Definition::of_item(item),
            Stmt::Macro(call) => vec![Definition::nameless(Kind::MacroCall, "", call)],
            _ => Vec::new(),
        }
    }

    pub fn of_item(item: &Item) -> Vec<Definition> {
        let (keyword, ident) = match item {
            Item::Const(it) if it.ident != "_" => ("const", &it.ident),
            Item::Enum(it) => ("enum", &it.ident),
            Item::Fn(it) => ("fn", &it.sig.ident),
            Item::Macro(syn::ItemMacro { ident: Some(ident), .. }) => ("macro_rules!", ident),
            Item::Mod(it) => ("mod", &it.ident),
            Item::Static(it) => ("static", &it.ident),
            Item::Struct(it) => ("struct", &it.ident),
            Item::Trait(it) => ("trait", &it.ident),
            Item::Type(it) => ("type", &it.ident),
            Item::Union(it) => ("union", &it.ident),
            Item::Use(it) => return imports::flatten(it).into_iter().map(Self::import).collect(),
            Item::Impl(it) => return vec![Definition::implementation(it)],
            Item::Const(_) | Item::ForeignMod(_) => {
                let label = if matches!(item, Item::Const(_)) { "const _" } else { "extern" };
                return vec![Definition::nameless(
                    Kind::Nameless { trait_name: None },
                    label,
                    item,
                )];
            }
            _ => return Vec::new(),
        };
        vec![Definition {
            kind: Kind::Named,
            key: ident.to_string(),
            label: format!("{keyword} {ident}"),
            version: digest([item.to_token_stream().to_string()]),
            names: vec![name_of(ident)],
        }]
    }

    fn import(import: imports::Import) -> Definition {
        // evcxr drops a leading `::`.
        let tree = import.tree.trim_start_matches("::");
        let (kind, key) = match import.name {
            Some(_) => {
                let path = tree.split(' ').next().unwrap_or(tree);
                (Kind::Import(path.into()), tree.rsplit([' ', ':']).next().unwrap_or(tree))
            }
            None => (Kind::NamelessImport, tree),
        };
        let (label, names) = (format!("use {tree}"), import.name.into_iter().collect());
        Definition { kind, key: key.into(), version: label.clone(), label, names }
    }

    fn implementation(item: &syn::ItemImpl) -> Definition {
        let trait_name = item.trait_.as_ref().and_then(|it| last_name(&it.1));
        let type_name = match &*item.self_ty {
            syn::Type::Path(it) => last_name(&it.path),
            _ => None,
        };
        let target = type_name.clone().unwrap_or(item.self_ty.to_token_stream().to_string());
        let label = match &trait_name {
            Some(name) => format!("impl {name} for {target}"),
            None => format!("impl {target}"),
        };
        let names = type_name.into_iter().chain(trait_name.clone()).collect();
        Definition { names, ..Definition::nameless(Kind::Nameless { trait_name }, &label, item) }
    }

    fn nameless(kind: Kind, label: &str, code: &impl ToTokens) -> Definition {
        // evcxr drops the doc comments at the top of a cell, so the key ignores doc comments.
        let version = digest([without_doc_comments(code.to_token_stream())]);
        let key = format!("__kale_item_{}", &version[..16]);
        Definition { kind, key, label: label.into(), version, names: Vec::new() }
    }

    pub fn is_nameless(&self) -> bool {
        matches!(self.kind, Kind::Nameless { .. })
    }

    /// Whether evcxr keeps the definition under its key, once it has a [`placeholder`] above it.
    pub fn has_place(&self) -> bool {
        !matches!(self.kind, Kind::NamelessImport | Kind::MacroCall)
    }
}

/// A line that compiles to nothing, and that evcxr keeps under `key`. It removes the definition
/// with that key, and gives the key to a nameless item below it.
pub(super) fn placeholder(key: &str) -> String {
    format!("{PLACEHOLDER}fn {key}() {{}}\n")
}
