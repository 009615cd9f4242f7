//! Splits a `use` item into single imports, which evcxr replaces one by one.

use std::ops::Range;

use syn::UseTree;

use crate::syntax::name_of;

pub(crate) struct Import {
    /// The segments without any `r#`. A glob ends in `*`.
    pub path: Vec<String>,
    /// The imported name. `None` for a glob or `as _`.
    pub name: Option<String>,
    /// What follows `use`.
    pub tree: String,
    /// The byte range of the last segment.
    pub bytes: Range<usize>,
}

impl Import {
    pub fn is_glob(&self) -> bool {
        self.path.last().is_some_and(|last| last == "*")
    }

    /// The import's key in [`super::Names::imports`].
    pub fn key(&self) -> String {
        let tail = &self.path[self.path.len().saturating_sub(2)..];
        self.name.clone().unwrap_or_else(|| tail.join("::"))
    }
}

pub(crate) fn flatten(item: &syn::ItemUse) -> Vec<Import> {
    let mut imports = Vec::new();
    descend(&item.tree, &[], &mut imports);
    if item.leading_colon.is_some() {
        imports.iter_mut().for_each(|import| import.tree.insert_str(0, "::"));
    }
    imports
}

fn descend<'a>(tree: &'a UseTree, above: &[&'a syn::Ident], imports: &mut Vec<Import>) {
    let (last, alias, span) = match tree {
        UseTree::Path(path) => {
            return descend(&path.tree, &[above, &[&path.ident]].concat(), imports);
        }
        UseTree::Group(group) => {
            return group.items.iter().for_each(|tree| descend(tree, above, imports));
        }
        UseTree::Name(name) => (Some(&name.ident), None, name.ident.span()),
        UseTree::Rename(name) => (Some(&name.ident), Some(&name.rename), name.ident.span()),
        UseTree::Glob(glob) => (None, None, glob.star_token.span),
    };
    let segments = above.iter().copied().chain(last.filter(|&last| last != "self"));
    let mut path: Vec<String> = segments.clone().map(name_of).collect();
    let mut tree = segments.map(ToString::to_string).collect::<Vec<_>>().join("::");
    let name = last.and(alias.map(name_of).or_else(|| path.last().cloned()));
    if last.is_none() {
        path.push("*".into());
        tree += "::*";
    }
    if let Some(alias) = alias {
        tree += &format!(" as {alias}");
    }
    imports.push(Import {
        path,
        name: name.filter(|name| name != "_"),
        tree,
        bytes: span.byte_range(),
    });
}
