//! Whether a value that a kernel holds still fits the definition of its type.

use std::collections::BTreeSet;

use proc_macro2::{TokenStream, TokenTree};

use super::Session;
use crate::digest::digest;
use crate::flow::items::ItemKind;

impl Session {
    /// A digest of the cells' definitions that say how a value of the type `written` lies in memory.
    /// It is `None` if there are none.
    pub fn shape_of(&self, written: &str) -> Option<String> {
        let scopes = &self.flow.scopes;
        let paths = written.split(|sign: char| !sign.is_alphanumeric() && !"_:".contains(sign));
        let starts =
            paths.filter_map(|path| path.split("::").find(|it| !["crate", "self"].contains(it)));
        // Each name, and whether a definition has it. Only there is an import part of a shape.
        let mut next: Vec<(&str, bool)> = starts.map(|name| (name, false)).collect();
        let (mut seen, mut parts) = (BTreeSet::new(), BTreeSet::new());
        while let Some((name, is_inner)) = next.pop() {
            let item = scopes.named(name).filter(|&id| seen.insert((id, is_inner)));
            let Some(item) = item.map(|id| &scopes.items[id]) else { continue };
            let is_part = match item.kind {
                ItemKind::Function { .. } => continue,
                ItemKind::Import { .. } => is_inner,
                _ => true,
            };
            parts.extend(is_part.then_some(&item.fingerprint));
            next.extend(item.facts.mentions.iter().map(|name| (name.as_str(), is_part)));
        }
        let bare = |text: &&String| without_remarks(text.parse().unwrap_or_default());
        let parts: BTreeSet<String> = parts.iter().map(bare).collect();
        (!parts.is_empty()).then(|| digest(parts))
    }
}

/// The tokens as text, less the attributes that say nothing of a layout.
fn without_remarks(tokens: TokenStream) -> String {
    let mut text = String::new();
    for token in tokens {
        let TokenTree::Group(group) = token else {
            text += &format!("{token} ");
            continue;
        };
        let inner = without_remarks(group.stream());
        let is_remark = ["doc ", "derive ", "allow "].iter().any(|it| inner.starts_with(it));
        match text.strip_suffix("# ") {
            Some(before) if is_remark => text.truncate(before.len()),
            _ => text += &format!("( {inner}) "),
        }
    }
    text
}
