//! Whether a value that a kernel holds still fits the definition of its type.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use kale_plan::digest::digest;
use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;

use super::Session;
use crate::flow::files::{entries, read_rust};
use crate::flow::items::{Item, ItemKind};
use crate::syntax::{with_deep_stack, words};

/// The names that most likely mean what they mean in the prelude, or in an attribute.
const USUAL: &str = "Box Option Result Self String Vec Clone Copy Debug Default Eq Hash Ord \
                     PartialEq PartialOrd Send Sync Fn FnMut FnOnce";

impl Session {
    /// A digest of the definitions, in cells and in the user's crates, that determine the memory
    /// layout of the type `written`. Returns `None` if there are no such definitions.
    pub fn shape_of(&self, written: &str) -> Option<String> {
        let paths = written.split(|sign: char| !sign.is_alphanumeric() && !"_:".contains(sign));
        let starts =
            paths.filter_map(|path| path.split("::").find(|it| !["crate", "self"].contains(it)));
        let (mut parts, unknown) = self.definitions_behind(starts);
        // A name that no cell defines may come from a glob.
        let is_glob = |it: &&Item| matches!(it.kind, ItemKind::Import { is_glob: true, .. });
        for glob in self.items().map(|it| it.1).filter(is_glob).filter(|_| !unknown.is_empty()) {
            let (behind, _) = self.definitions_behind(glob.facts.mentions.iter().map(|it| &**it));
            if behind.iter().any(|part| unknown.iter().any(|(name, _)| defines(part, name))) {
                parts.extend(behind);
            }
        }
        if unknown.iter().any(|&(_, is_inner)| is_inner) {
            parts.extend(self.removed_imports.iter().filter(|it| it.ends_with('*')).cloned());
        }
        (!parts.is_empty()).then(|| digest(parts))
    }

    /// The definitions that `names` lead to, and the names of types among them that no cell defines,
    /// each with whether it occurs inside a definition.
    fn definitions_behind<'a>(
        &'a self,
        names: impl Iterator<Item = &'a str>,
    ) -> (BTreeSet<String>, Vec<(&'a str, bool)>) {
        let scopes = &self.flow.scopes;
        // An import affects the layout only if its name occurs inside a definition.
        let mut next: Vec<(&str, bool)> = names.map(|name| (name, false)).collect();
        let (mut seen, mut parts, mut unknown) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
        let (mut folders, mut files) = (Vec::new(), BTreeSet::new());
        while let Some((name, is_inner)) = next.pop() {
            let folder = self.flow.dependencies.named(name).and_then(|it| it.folder());
            folders.extend(folder.map(PathBuf::from));
            let id = scopes.named(name).filter(|id| self.live.contains(id));
            let is_type = name.starts_with(char::is_uppercase) && words(USUAL).all(|it| it != name);
            unknown.extend((id.is_none() && is_type).then_some((name, is_inner)));
            let item = id.filter(|&id| seen.insert((id, is_inner)));
            let Some(item) = item.map(|id| &scopes.items[id]) else { continue };
            let is_part = match item.kind {
                ItemKind::Function { .. } if !item.fingerprint.contains("const fn ") => continue,
                ItemKind::Import { .. } => is_inner,
                _ => true,
            };
            let sites = self.flow.source_sites.iter().filter(|it| {
                it.span.cell == item.span.cell && item.span.bytes.contains(&it.span.bytes.start)
            });
            files.extend(sites.flat_map(|site| [site.path.clone(), site.path.with_extension("")]));
            parts.extend(is_part.then(|| item.fingerprint.clone()));
            for (implementation, member) in self.associated_items(&item.fingerprint) {
                if parts.insert(member) {
                    next.extend(implementation.facts.mentions.iter().map(|it| (&**it, true)));
                }
            }
            next.extend(item.facts.mentions.iter().map(|name| (name.as_str(), is_part)));
        }
        let bare = |text: &String| without_doc_comments(text.parse().unwrap_or_default());
        let mut parts: BTreeSet<String> = parts.iter().map(bare).collect();
        while let Some(folder) = folders.pop() {
            if folder.canonicalize().is_ok_and(|folder| files.insert(folder.join("src"))) {
                folders.extend(path_dependencies(&folder));
            }
        }
        with_deep_stack(|| files.iter().for_each(|path| add_definitions(path, &mut parts)));
        (parts, unknown)
    }

    /// The associated types and constants that `code` may name, as in `T::Out` or `<A as B>::LEN`,
    /// each with its `impl`.
    fn associated_items(&self, code: &str) -> Vec<(&Item, String)> {
        let tokens = Vec::from_iter(code.split([' ', '(', ')', '[', ']', '{', '}', ',']));
        let is_type = |token: &str| token.starts_with(char::is_uppercase) || token.ends_with('>');
        let paths = tokens.windows(3).filter(|it| is_type(it[0]) && it[1] == "::");
        let names = Vec::from_iter(paths.map(|it| it[2]));
        if names.is_empty() {
            return Vec::new();
        }
        let header = |item: &Item| item.fingerprint.split('{').next().unwrap_or("").to_owned();
        let members = |item: &Item| {
            let parsed = syn::parse_str::<syn::ItemImpl>(&item.fingerprint);
            let is_named = |member: &syn::ImplItem| match member {
                syn::ImplItem::Type(syn::ImplItemType { ident, .. })
                | syn::ImplItem::Const(syn::ImplItemConst { ident, .. }) => {
                    names.iter().any(|name| ident == name)
                }
                _ => false,
            };
            let named = parsed.into_iter().flat_map(|it| it.items).filter(is_named);
            Vec::from_iter(named.map(|it| format!("{} {}", header(item), it.to_token_stream())))
        };
        let implementations = self.items().filter(|it| matches!(it.1.kind, ItemKind::Impl { .. }));
        let implementations = Vec::from_iter(implementations.map(|(_, item)| item));
        with_deep_stack(|| {
            let pairs = |item| members(item).into_iter().map(move |member| (item, member));
            implementations.into_iter().flat_map(pairs).collect()
        })
    }
}

fn defines(code: &str, name: &str) -> bool {
    let keywords = ["struct", "enum", "union", "type", "trait", "const"];
    keywords.iter().any(|keyword| code.contains(&format!("{keyword} {name} ")))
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
pub(super) fn without_doc_comments(tokens: TokenStream) -> String {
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
