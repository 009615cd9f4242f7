//! The items of a cell: what they are called, and what they use.

use std::collections::BTreeSet;

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit::Visit;
use syn::{ImplItem, Stmt, TraitItem};

use super::item_macros;
use crate::diagnostic::Span;
use crate::scan::text::Text;
use crate::scan::{Facts, Names, Scanner, imports};
use crate::syntax::{cfg, each_token, ends_with, last_name, name_of, span_of};

/// Something that a cell defines for the cells below it.
#[derive(Debug)]
pub(crate) struct Item {
    pub kind: ItemKind,
    /// Usually a single name. A macro's name ends in `!`.
    pub names: Vec<String>,
    pub span: Span,
    /// The item's tokens, which identify a repeated definition.
    pub fingerprint: String,
    pub facts: Facts,
    /// The facts of each function in the item. Code can reach the item through such a function
    /// without naming the item.
    pub members: Vec<(String, Facts)>,
    /// For a constant, its value.
    pub text: Text,
}

#[derive(Debug, PartialEq)]
pub(crate) enum ItemKind {
    Function {
        is_generic: bool,
    },
    /// A struct, an enum or an alias.
    Type,
    Trait,
    Impl {
        self_type: Option<String>,
        trait_name: Option<String>,
    },
    /// A single import, with its `use` statement as text.
    Import {
        source: String,
        is_glob: bool,
    },
    ExternCrate(String),
    Module,
    Macro {
        makes_items: bool,
    },
    /// An item that may define names that the compiler cannot see.
    Opaque,
    Other,
}

impl ItemKind {
    pub fn is_import(&self) -> bool {
        matches!(self, ItemKind::Import { .. })
    }

    pub fn is_type_or_trait(&self) -> bool {
        matches!(self, ItemKind::Type | ItemKind::Trait)
    }
}

pub(super) fn is_item(statement: &Stmt, names: &Names) -> bool {
    match statement {
        Stmt::Macro(call) => item_macros::is_item_macro(&call.mac, names),
        _ => matches!(statement, Stmt::Item(_)),
    }
}

/// Adds the imports of `statement` to `names`, since even earlier items can use those imports.
pub(super) fn note_imports(statement: &Stmt, names: &mut Names) {
    if let Stmt::Item(syn::Item::Use(item)) = statement {
        names.imports.extend(imports::flatten(item).into_iter().map(|it| (it.key(), it.path)));
    }
}

pub(super) fn read(statement: &Stmt, cell: usize, names: &Names) -> Vec<Item> {
    if let Stmt::Item(syn::Item::Use(item)) = statement {
        return read_imports(item, cell, names);
    }
    let mut item = Item {
        kind: ItemKind::Other,
        names: Vec::new(),
        span: span_of(cell, statement),
        fingerprint: statement.to_token_stream().to_string(),
        facts: Scanner::facts_of(names, |scanner| scanner.visit_stmt(statement)),
        members: Vec::new(),
        text: Text::unknown(),
    };
    match statement {
        Stmt::Item(parsed) => item.describe(parsed, names),
        _ => {
            let tokens = statement.to_token_stream();
            item.kind = ItemKind::Opaque;
            item.names = names_after_keywords(tokens.clone(), &["static", "ref", "struct"]);
            // A `thread_local!` differs from one process to the next, whatever its type.
            item.facts.statics.extend(names_after_keywords(tokens, &["static", "ref"]));
        }
    }
    vec![item]
}

impl Item {
    fn describe(&mut self, parsed: &syn::Item, names: &Names) {
        let (kind, ident) = match parsed {
            syn::Item::Fn(it) => {
                let is_generic = it.sig.generics.type_params().next().is_some();
                (ItemKind::Function { is_generic }, Some(&it.sig.ident))
            }
            syn::Item::Struct(it) => (ItemKind::Type, Some(&it.ident)),
            syn::Item::Enum(it) => (ItemKind::Type, Some(&it.ident)),
            syn::Item::Type(it) => (ItemKind::Type, Some(&it.ident)),
            syn::Item::Union(it) => (ItemKind::Other, Some(&it.ident)),
            syn::Item::Const(syn::ItemConst { ident, expr, attrs, .. })
            | syn::Item::Static(syn::ItemStatic { ident, expr, attrs, .. }) => {
                if self.facts.statics.is_empty() && !cfg::is_conditional(attrs) {
                    self.text = Scanner::new(names).text_of(expr);
                }
                (ItemKind::Other, Some(ident).filter(|&ident| ident != "_"))
            }
            syn::Item::Trait(it) => {
                for member in &it.items {
                    if let TraitItem::Fn(function) = member {
                        let facts = Scanner::facts_of(names, |s| s.visit_trait_item(member));
                        self.members.push((name_of(&function.sig.ident), facts));
                    }
                }
                (ItemKind::Trait, Some(&it.ident))
            }
            syn::Item::Impl(it) => (self.describe_impl(it, names), None),
            syn::Item::ExternCrate(it) => (ItemKind::ExternCrate(name_of(&it.ident)), None),
            syn::Item::Mod(it) => {
                let mut inner =
                    names_after_keywords(it.to_token_stream(), &["fn", "static", "mut", "const"]);

                each_token(it.to_token_stream(), &mut |before, name| {
                    if matches!(before, [.., TokenTree::Ident(word), _] if word == "macro_rules") {
                        inner.push(format!("{name}!"));
                    }
                });
                let whole = Facts { mentions: [name_of(&it.ident)].into(), ..Facts::default() };
                self.members.extend(inner.into_iter().map(|name| (name, whole.clone())));
                (ItemKind::Module, Some(&it.ident))
            }
            syn::Item::Macro(syn::ItemMacro { ident: Some(ident), mac, .. }) => {
                self.names.push(format!("{}!", name_of(ident)));
                let makes_items = item_macros::expands_to_items(mac.tokens.clone(), names);
                (ItemKind::Macro { makes_items }, None)
            }
            _ => (ItemKind::Opaque, None),
        };
        self.kind = kind;
        self.names.extend(ident.map(name_of));
    }

    fn describe_impl(&mut self, item: &syn::ItemImpl, names: &Names) -> ItemKind {
        for member in &item.items {
            let ident = match member {
                ImplItem::Fn(function) => &function.sig.ident,
                ImplItem::Const(constant) => &constant.ident,
                _ => continue,
            };
            let facts = Scanner::facts_of(names, |scanner| scanner.visit_impl_item(member));
            self.members.push((name_of(ident), facts));
        }
        let self_type =
            if let syn::Type::Path(it) = &*item.self_ty { last_name(&it.path) } else { None };
        ItemKind::Impl {
            self_type,
            trait_name: item.trait_.as_ref().and_then(|it| last_name(&it.1)),
        }
    }
}

fn read_imports(item: &syn::ItemUse, cell: usize, names: &Names) -> Vec<Item> {
    let conditions = item.attrs.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    let conditions: String = conditions.map(|it| it.to_token_stream().to_string()).collect();
    let read = |import: imports::Import| {
        let source = format!("{conditions}use {};", import.tree);
        Item {
            kind: ItemKind::Import { source: source.clone(), is_glob: import.is_glob() },
            names: import.name.into_iter().collect(),
            span: Span { cell, bytes: import.bytes },
            fingerprint: source,
            facts: Scanner::facts_of(names, |scanner| scanner.mention(import.path)),
            members: Vec::new(),
            text: Text::unknown(),
        }
    };
    imports::flatten(item).into_iter().map(read).collect()
}

fn names_after_keywords(tokens: TokenStream, keywords: &[&str]) -> Vec<String> {
    let mut names = BTreeSet::new();
    each_token(tokens, &mut |before, token| {
        if let (TokenTree::Ident(name), [rest @ .., TokenTree::Ident(word)]) = (token, before)
            && keywords.iter().any(|keyword| word == keyword)
            && !ends_with(rest, "'")
            && name != "ref"
        {
            names.insert(name_of(name));
        }
    });
    names.into_iter().collect()
}
