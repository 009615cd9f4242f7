//! Keeps a single instance of each `static` in a kernel, although evcxr recompiles the items for
//! every cell.
//!
//! Each `static` gets an exported name. The dynamic linker then binds every later cell to the first
//! instance.

use std::ops::Range;
use std::path::Path;
use std::{fs, io};

use kale_plan::digest::digest;
use syn::parse::{ParseStream, Parser};
use syn::spanned::Spanned;
use syn::visit::{self, Visit};
use syn::{Attribute, Expr, Ident, ItemStatic, Token, Type, Visibility};

use super::definition::Definition;
use super::side_files::SideFile;
use super::{InForce, Session};
use crate::syntax::with_deep_stack;

/// A byte range and its replacement. Line numbers are preserved, since evcxr maps errors by line.
pub(super) type Change = (Range<usize>, String);

impl Session {
    /// Whether [`Session::adapt_items`] has anything to do for these cells.
    pub fn may_adapt(cells: &[String], in_force: &InForce) -> bool {
        let words = ["static", "mod", "include", "macro_rules"];
        !in_force.removed_imports.is_empty()
            || cells.iter().any(|cell| words.iter().any(|word| cell.contains(word)))
    }

    /// Rewrites `code`, which evcxr has generated for a cell, so that its statics are shared, its
    /// included files are found beside the notebook, every item sees the macros, and removed imports
    /// are gone. A new `generation` resets all statics. Files that this needs are put in `copies`.
    pub fn adapt_items(&self, code: &str, generation: usize, copies: &Path) -> io::Result<String> {
        Ok(apply(code, with_deep_stack(|| self.changes(code, generation, copies))?))
    }

    fn changes(&self, code: &str, generation: usize, copies: &Path) -> io::Result<Vec<Change>> {
        // rustc reports what does not parse.
        let Ok(file) = syn::parse_str::<syn::File>(code) else { return Ok(Vec::new()) };
        let (scopes, mut changes) = (&self.flow.scopes, Vec::new());
        changes.extend(macros_first(&file, copies)?);
        for item in &file.items {
            if matches!(item, syn::Item::Use(_))
                && Definition::of_item(item).iter().all(|it| self.removed_imports.contains(&it.key))
            {
                changes.push((item.span().byte_range(), String::new()));
            }
            let text = quote::ToTokens::to_token_stream(item).to_string();
            let side_files = SideFile::of_item(item, self.notebook.folder());
            let key = self.items().find(|(_, it)| it.fingerprint == text).map(|(id, own)| {
                // A pipeline also resets the statics of an item repeated after a redefinition.
                let scope = scopes.scopes.iter().rposition(|scope| scope.items.contains(&id));
                let shapes = own.facts.mentions.iter().filter_map(|name| self.shape_of(name));
                let place = [format!("{generation} {} {scope:?}", own.span.cell), text.clone()];
                digest(
                    place.into_iter().chain(shapes).chain(side_files.iter().map(SideFile::version)),
                )
            });
            if let Some(key) = &key {
                Statics { key, changes: &mut changes }.visit_item(item);
            }
            for side_file in side_files {
                changes.push(side_file.locate(key.as_deref(), copies)?.0);
            }
        }
        Ok(changes)
    }
}

/// Repeats the macros above all items. evcxr writes the items in an order that varies, and an item
/// sees only the macros above it.
fn macros_first(file: &syn::File, copies: &Path) -> io::Result<Option<Change>> {
    let repeat = |item: &syn::Item| {
        let syn::Item::Macro(item @ syn::ItemMacro { ident: Some(_), .. }) = item else {
            return None;
        };
        let attrs = item.attrs.iter().filter(|it| it.path().is_ident("cfg")).cloned().collect();
        Some(
            quote::ToTokens::to_token_stream(&syn::ItemMacro { attrs, ..item.clone() }).to_string(),
        )
    };
    let macros = Vec::from_iter(file.items.iter().filter_map(repeat));
    let Some(last) = file.attrs.last().filter(|_| !macros.is_empty()) else { return Ok(None) };
    let (path, at) = (copies.join("macros.rs"), last.span().byte_range().end);
    fs::create_dir_all(copies)?;
    fs::write(&path, macros.join("\n"))?;
    Ok(Some((at..at, format!(" #[macro_use] #[path = {path:?}] mod __kale_macros;"))))
}

pub(super) fn apply(code: &str, mut changes: Vec<Change>) -> String {
    changes.sort_by_key(|(bytes, _)| std::cmp::Reverse((bytes.start, bytes.end)));
    let mut code = code.to_owned();
    for (bytes, text) in changes {
        let breaks = "\n".repeat(code[bytes.clone()].matches('\n').count());
        code.replace_range(bytes, &(text + &breaks));
    }
    code
}

pub(super) struct Statics<'a> {
    pub key: &'a str,
    pub changes: &'a mut Vec<Change>,
}

impl<'ast> Visit<'ast> for Statics<'_> {
    fn visit_item_static(&mut self, item: &'ast ItemStatic) {
        let is_named = |it: &Attribute| {
            ["unsafe", "no_mangle", "export_name"].iter().any(|name| it.path().is_ident(name))
        };
        if !item.attrs.iter().any(is_named) {
            self.export(item.span().byte_range().start);
        }
        visit::visit_item_static(self, item);
    }

    fn visit_item_macro(&mut self, item: &'ast syn::ItemMacro) {
        self.expand(&item.mac, item.span().byte_range());
    }

    fn visit_stmt_macro(&mut self, statement: &'ast syn::StmtMacro) {
        self.expand(&statement.mac, statement.span().byte_range());
    }
}

/// One `static` in `thread_local!` or `lazy_static!`.
struct Declaration {
    start: usize,
    /// The bytes from `static` to the `=`.
    head: Range<usize>,
    name: Ident,
    kind: Type,
    value_end: usize,
}

fn declarations(input: ParseStream<'_>) -> syn::Result<Vec<Declaration>> {
    let mut found = Vec::new();
    while !input.is_empty() {
        let start = input.span().byte_range().start;
        input.call(Attribute::parse_outer)?;
        input.parse::<Visibility>()?;
        let keyword = input.parse::<Token![static]>()?.span.byte_range().start;
        input.parse::<Option<Token![ref]>>()?;
        let (name, _, kind) = (input.parse()?, input.parse::<Token![:]>()?, input.parse()?);
        let head = keyword..input.parse::<Token![=]>()?.span.byte_range().end;
        let value_end = input.parse::<Expr>()?.span().byte_range().end;
        input.parse::<Option<Token![;]>>()?;
        found.push(Declaration { start, head, name, kind, value_end });
    }
    Ok(found)
}

impl Statics<'_> {
    /// Gives an exported name to the `static` that starts at the byte `at`.
    fn export(&mut self, at: usize) {
        // This number is the same in each cell's copy of the item.
        let number = self.changes.iter().filter(|(_, text)| text.contains(self.key)).count();
        let attribute = format!("#[unsafe(export_name = \"__kale_{}_{number}\")] ", self.key);
        self.changes.push((at..at, attribute));
    }

    /// Rewrites the statics inside `thread_local!` and `lazy_static!` as plain statics, which can
    /// be exported.
    fn expand(&mut self, call: &syn::Macro, whole: Range<usize>) {
        let is = |name| call.path.segments.last().is_some_and(|last| last.ident == name);
        if !is("thread_local") && !is("lazy_static") {
            return;
        }
        let found = declarations.parse2(call.tokens.clone()).unwrap_or_default();
        let mut done = whole.start;
        for Declaration { start, head, name, kind, value_end } in &found {
            let kind = quote::ToTokens::to_token_stream(kind);
            let (held, open, close) = match is("thread_local") {
                true => (
                    format!("&'static ::std::thread::LocalKey<{kind}>"),
                    format!("::std::thread_local!(static __KEY: {kind} ="),
                    "); &__KEY",
                ),
                false => (kind.to_string(), String::new(), ""),
            };
            self.changes.push((done..*start, String::new()));
            self.export(*start);
            let lazy = "::std::sync::LazyLock";
            self.changes.push((
                head.clone(),
                format!("static {name}: {lazy}<{held}> = {lazy}::new(|| {{ {open}"),
            ));
            self.changes.push((*value_end..*value_end, format!("{close} }});")));
            done = *value_end;
        }
        self.changes.extend((!found.is_empty()).then(|| (done..whole.end, String::new())));
    }
}
