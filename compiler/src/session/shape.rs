//! Whether a value that a kernel holds still fits the definition of its type.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use kale_plan::digest::digest;
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;

use super::Session;
use crate::flow::files::{entries, read_rust};
use crate::flow::items::ItemKind;
use crate::syntax::with_deep_stack;

impl Session {
    /// A digest of the definitions, in cells and in the user's crates, that determine the memory
    /// layout of the type `written`. Returns `None` if there are no such definitions.
    pub fn shape_of(&self, written: &str) -> Option<String> {
        let scopes = &self.flow.scopes;
        let paths = written.split(|sign: char| !sign.is_alphanumeric() && !"_:".contains(sign));
        let starts =
            paths.filter_map(|path| path.split("::").find(|it| !["crate", "self"].contains(it)));
        // Each name, and whether it occurs inside a definition. An import affects the layout only
        // if its name does.
        let mut next: Vec<(&str, bool)> = starts.map(|name| (name, false)).collect();
        let (mut seen, mut parts) = (BTreeSet::new(), BTreeSet::new());
        let (mut folders, mut files) = (Vec::new(), BTreeSet::new());
        while let Some((name, is_inner)) = next.pop() {
            let folder = self.flow.dependencies.named(name).and_then(|it| it.folder());
            folders.extend(folder.map(PathBuf::from));
            let item = scopes.named(name).filter(|&id| seen.insert((id, is_inner)));
            let Some(item) = item.map(|id| &scopes.items[id]) else { continue };
            let is_part = match item.kind {
                ItemKind::Function { .. } => continue,
                ItemKind::Import { .. } => is_inner,
                _ => true,
            };
            let sites = self.flow.source_sites.iter().filter(|it| {
                it.span.cell == item.span.cell && item.span.bytes.contains(&it.span.bytes.start)
            });
            files.extend(sites.flat_map(|site| [site.path.clone(), site.path.with_extension("")]));
            parts.extend(is_part.then_some(&item.fingerprint));
            next.extend(item.facts.mentions.iter().map(|name| (name.as_str(), is_part)));
        }
        let bare = |text: &&String| without_doc_comments(text.parse().unwrap_or_default());
        let mut parts: BTreeSet<String> = parts.iter().map(bare).collect();
        while let Some(folder) = folders.pop() {
            if folder.canonicalize().is_ok_and(|folder| files.insert(folder.join("src"))) {
                folders.extend(path_dependencies(&folder));
            }
        }
        with_deep_stack(|| files.iter().for_each(|path| add_definitions(path, &mut parts)));
        (!parts.is_empty()).then(|| digest(parts))
    }
}

fn path_dependencies(folder: &Path) -> Vec<PathBuf> {
    let manifest = fs::read_to_string(folder.join("Cargo.toml")).unwrap_or_default();
    let manifest = manifest.parse::<toml::Table>().unwrap_or_default();
    let dependencies = manifest.get("dependencies").and_then(toml::Value::as_table);
    dependencies
        .iter()
        .flat_map(|it| it.values())
        .filter_map(|it| Some(folder.join(it.get("path")?.as_str()?)))
        .collect()
}

/// Adds all items except functions and `impl`s, from a source file or a directory of them.
fn add_definitions(path: &Path, parts: &mut BTreeSet<String>) {
    entries(path).for_each(|it| add_definitions(&it, parts));
    let file = read_rust(path).and_then(|text| syn::parse_file(&text).ok());
    let mut items = file.map_or(Vec::new(), |it| it.items);
    while let Some(item) = items.pop() {
        match item {
            syn::Item::Fn(function) if function.sig.constness.is_none() => {}
            syn::Item::Impl(it) if it.items.iter().all(|it| matches!(it, syn::ImplItem::Fn(_))) => {
            }
            syn::Item::Mod(module) => items.extend(module.content.into_iter().flat_map(|it| it.1)),
            other => {
                _ = parts.insert(format!(
                    "{} {}",
                    path.display(),
                    without_doc_comments(other.to_token_stream())
                ))
            }
        }
    }
}

/// The tokens as text, without the attributes that do not affect the memory layout.
fn without_doc_comments(tokens: TokenStream) -> String {
    let mut text = String::new();
    for token in tokens {
        let TokenTree::Group(group) = token else {
            text += &format!("{token} ");
            continue;
        };
        let inner = without_doc_comments(group.stream());
        let is_doc_comment = ["doc ", "derive ", "allow "].iter().any(|it| inner.starts_with(it));
        match text.strip_suffix("# ") {
            Some(before) if is_doc_comment => text.truncate(before.len()),
            _ => text += &format!("( {inner}) "),
        }
    }
    text
}
