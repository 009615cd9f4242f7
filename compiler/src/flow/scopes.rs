//! Which items each cell sees, and where the items are placed in the program.
//!
//! Items are placed at the crate root, as in evcxr. An item that replaces another, or that would
//! change the meaning of an earlier cell, opens a block around the remaining cells. Every item that
//! used the old item is repeated in that block, and so uses the new item from there on.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::items::{Item, ItemKind};
use crate::scan::Facts;

/// The crate's root, or a block that reaches to the end of the notebook.
#[derive(Debug, Default)]
pub(crate) struct Scope {
    pub first_unit: usize,
    pub items: Vec<usize>,
}

#[derive(Debug, Default)]
pub(crate) struct Scopes {
    pub items: Vec<Item>,
    /// The root, then each block.
    pub scopes: Vec<Scope>,
    /// The types and traits that were redefined, each with the unit that redefined it.
    pub redefined: Vec<(usize, String)>,
    by_name: HashMap<String, usize>,
    live: BTreeSet<usize>,
    /// For each item, the `impl`s that followed it in its cell. evcxr replaces them together with
    /// the item.
    followers: HashMap<usize, Vec<usize>>,
    /// The items that mention each name, or call each `.method`.
    users: HashMap<String, Vec<usize>>,
    /// The names that have been defined or used so far.
    seen: HashSet<String>,
    /// The methods that have been called so far.
    pub called: HashSet<String>,
    /// The names whose current item is in a block.
    nested: HashSet<String>,
    /// Whether a block may hold a trait, which code can use without naming it.
    hides_traits: bool,
}

impl Scopes {
    /// An empty root, in which the program has taken the name `main`.
    pub fn new() -> Scopes {
        Scopes { scopes: vec![Scope::default()], seen: ["main".into()].into(), ..Scopes::default() }
    }

    pub fn named(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub fn item_named(&self, name: &str) -> Option<&Item> {
        self.named(name).map(|id| &self.items[id])
    }

    pub fn is_live(&self, item: usize) -> bool {
        self.live.contains(&item)
    }

    pub fn live_items(&self) -> impl Iterator<Item = &Item> {
        self.live.iter().map(|&id| &self.items[id])
    }

    pub fn forget_all(&mut self) {
        self.by_name.clear();
        self.live.clear();
    }

    /// Notes the names that a cell's code has used.
    pub fn note(&mut self, facts: &Facts) {
        self.seen.extend(facts.mentions.iter().chain(&facts.binds).cloned());
        self.called.extend(facts.members.iter().cloned());
    }

    /// A name that `facts` looks up at the crate root, where an older item of that name may be.
    pub fn unreachable<'a>(&self, facts: &'a Facts) -> Option<&'a String> {
        let sought = if facts.rooted.contains("*") { &facts.mentions } else { &facts.rooted };
        sought.iter().find(|&name| name != "main" && self.nested.contains(name))
    }

    /// Adds the items of one cell. Returns all items that were placed, including repeated ones.
    pub fn add(&mut self, unit: usize, items: Vec<Item>) -> Vec<usize> {
        let fresh = self.register(items);
        let (mut stale, mut opens_block) = (Vec::new(), false);
        for &id in &fresh {
            opens_block |= self.displace(id, &mut stale);
        }
        let repeated = self.dependents(stale);
        for &id in &repeated {
            self.nested.extend(self.items[id].names.iter().cloned());
        }
        if opens_block || !repeated.is_empty() {
            self.scopes.push(Scope { first_unit: unit, items: Vec::new() });
        }
        for &id in repeated.iter().chain(&fresh) {
            let item = &self.items[id];
            if item.kind.is_type_or_trait() && self.seen.contains(&item.names[0]) {
                self.redefined.push((unit, item.names[0].clone()));
            }
        }
        let inner = self.needing_block(&fresh);
        for &id in repeated.iter().chain(&fresh) {
            let is_inner = repeated.contains(&id) || inner.contains(&id);
            let scope = if is_inner { self.scopes.len() - 1 } else { 0 };
            self.scopes[scope].items.push(id);
        }
        fresh.iter().for_each(|&id| self.mark_live(id));
        repeated.into_iter().chain(fresh).collect()
    }

    /// Stores the items that are not identical redefinitions, and returns their indices.
    fn register(&mut self, items: Vec<Item>) -> Vec<usize> {
        let mut groups: Vec<Vec<Item>> = Vec::new();
        let mut leader: Option<usize> = None;
        for item in items {
            match (&item.kind, leader) {
                (ItemKind::Impl { .. }, Some(leader)) => groups[leader].push(item),
                (kind, _) => {
                    if !item.names.is_empty() && !kind.is_import() {
                        leader = Some(groups.len());
                    }
                    groups.push(vec![item]);
                }
            }
        }
        let mut fresh: Vec<usize> = Vec::new();
        for group in groups {
            let is_import = group[0].kind.is_import();
            let is_duplicate = |&id: &usize| self.items[id].fingerprint == group[0].fingerprint;
            if self.is_repeat(&group) || (is_import && fresh.iter().any(is_duplicate)) {
                continue;
            }
            let (first, count) = (self.items.len(), group.len());
            self.items.extend(group);
            self.followers.insert(first, (first + 1..first + count).collect());
            fresh.extend(first..first + count);
        }
        fresh
    }

    fn is_repeat(&self, group: &[Item]) -> bool {
        let key = group[0].names.first().unwrap_or(&group[0].fingerprint);
        self.named(key).is_some_and(|old| {
            let old = std::iter::once(&old).chain(self.followers.get(&old).into_iter().flatten());
            // Redefining a `static` resets its value.
            group[0].facts.statics.is_empty()
                && old
                    .map(|&id| &self.items[id].fingerprint)
                    .eq(group.iter().map(|it| &it.fingerprint))
        })
    }

    /// Removes what the item `id` replaces, and adds the names whose meaning changes to `stale`.
    /// Returns whether the item needs a new block.
    fn displace(&mut self, id: usize, stale: &mut Vec<String>) -> bool {
        let item = &self.items[id];
        stale.extend(self.type_changed_by(item).cloned());
        let is_import = item.kind.is_import();
        let is_contested =
            |name: &&String| self.seen.contains(*name) || self.may_capture_calls(item);
        let contested: Vec<String> = item.names.iter().filter(is_contested).cloned().collect();
        for name in &contested {
            let old = self.by_name.remove(name);
            if old.is_some() || self.may_have_meant_more(name, is_import) {
                stale.push(name.clone());
            }
            if let Some(old) = old {
                stale.extend(self.served_by(old));
                self.live.remove(&old);
                for follower in self.followers.remove(&old).unwrap_or_default() {
                    self.live.remove(&follower);
                    stale.extend(self.anchor(follower));
                }
            }
            self.nested.insert(name.clone());
        }
        !contested.is_empty()
    }

    /// Whether to repeat the items that mention `name`, which no item has defined so far. Repeating
    /// a type invalidates its values, so a type is repeated only if a glob or the prelude may have
    /// given `name` another meaning.
    fn may_have_meant_more(&self, name: &str, is_import: bool) -> bool {
        let is_glob =
            |&id: &usize| matches!(self.items[id].kind, ItemKind::Import { is_glob: true, .. });
        let is_type = |&id: &usize| self.items[id].kind.is_type_or_trait();
        // A first import most likely names what a glob or a full path gave before.
        (!is_import && (name.starts_with(char::is_uppercase) || self.live.iter().any(is_glob)))
            || !self.dependents(vec![name.into()]).iter().any(is_type)
    }

    /// What must be repeated when the trait `id` changes: calls of its methods, as `.name`, and the
    /// notebook's types that implement it. Otherwise the old trait, in an outer block, would still
    /// apply to those calls and types.
    fn served_by(&self, id: usize) -> Vec<String> {
        let item = &self.items[id];
        if item.kind != ItemKind::Trait {
            return Vec::new();
        }
        let users = self.users.get(&item.names[0]).into_iter().flatten();
        let types = users.filter_map(|&user| match &self.items[user].kind {
            ItemKind::Impl { trait_name, .. } if trait_name.as_ref() == item.names.first() => {
                self.anchor(user)
            }
            _ => None,
        });
        types.chain(item.members.iter().map(|(name, _)| format!(".{name}"))).collect()
    }

    /// Whether `item` brings a trait into scope whose methods could capture earlier calls.
    fn may_capture_calls(&self, item: &Item) -> bool {
        match (&item.kind, item.names.first().map(String::as_str)) {
            (ItemKind::Trait, _) => item.members.iter().any(|(name, _)| self.called.contains(name)),
            (ItemKind::Import { .. }, Some("Borrow")) => self.called.contains("borrow"),
            (ItemKind::Import { .. }, Some("BorrowMut")) => self.called.contains("borrow_mut"),
            _ => false,
        }
    }

    /// The earlier type to which `item` adds a destructor, or a method that shadows a trait's
    /// method. An `impl` applies to the whole program, so the earlier cells must keep their own
    /// copy of the type.
    fn type_changed_by<'a>(&self, item: &'a Item) -> Option<&'a String> {
        let ItemKind::Impl { self_type, trait_name } = &item.kind else { return None };
        let name = self_type.as_ref().filter(|&name| self.by_name.contains_key(name))?;
        let hides = |(method, _): &(String, Facts)| {
            let older = self.users.get(name).into_iter().flatten().map(|&id| &self.items[id]);
            let traits = older.filter_map(|older| match &older.kind {
                ItemKind::Impl { trait_name: Some(name), .. } => {
                    Some((older, self.item_named(name)))
                }
                _ => None,
            });
            let mut owners = traits.flat_map(|(it, own)| own.into_iter().chain([it]));
            let is_derived = ["clone", "to_string", "default", "eq"].contains(&method.as_str());
            self.called.contains(method)
                && (is_derived
                    || owners.any(|owner| {
                        owner.members.iter().any(|it| it.0 == *method || it.0 == "deref")
                    }))
        };
        let changes =
            trait_name.as_ref().map_or_else(|| item.members.iter().any(hides), |it| it == "Drop");
        changes.then_some(name)
    }

    /// The notebook's type or trait that must be redefined for the `impl` `id` to change.
    fn anchor(&self, id: usize) -> Option<String> {
        let ItemKind::Impl { self_type, trait_name } = &self.items[id].kind else { return None };
        let is_own =
            |name: &&String| self.item_named(name).is_some_and(|it| it.kind.is_type_or_trait());
        self_type.iter().chain(trait_name).find(is_own).cloned()
    }

    /// The live items that define or use one of the `stale` names, directly or through other items.
    fn dependents(&self, mut stale: Vec<String>) -> BTreeSet<usize> {
        let mut done: HashSet<String> = stale.iter().cloned().collect();
        let mut found = BTreeSet::new();
        while let Some(name) = stale.pop() {
            for id in self.users.get(&name).into_iter().flatten().copied().chain(self.named(&name))
            {
                if !self.is_live(id) || !found.insert(id) {
                    continue;
                }
                let is_new_anyway = matches!(&self.items[id].kind, ItemKind::Impl { self_type, trait_name }
                    if self_type.iter().chain(trait_name).any(|name| done.contains(name)));
                let anchor = self.anchor(id).filter(|_| !is_new_anyway);
                let names =
                    self.items[id].names.iter().cloned().chain(anchor).chain(self.served_by(id));
                stale.extend(names.filter(|name| done.insert(name.clone())));
            }
        }
        found
    }

    /// The `fresh` items that cannot be placed at the crate root.
    fn needing_block(&mut self, fresh: &[usize]) -> BTreeSet<usize> {
        let mut inner = BTreeSet::new();
        loop {
            let before = inner.len();
            for &id in fresh {
                let item = &self.items[id];
                let prefers_root = matches!(
                    item.kind,
                    ItemKind::Module
                        | ItemKind::ExternCrate(_)
                        | ItemKind::Import { .. }
                        | ItemKind::Macro { .. }
                );
                let mut names = item.names.iter().chain(&item.facts.mentions);
                if (self.hides_traits && !prefers_root) || names.any(|n| self.nested.contains(n)) {
                    inner.insert(id);
                    self.nested.extend(item.names.iter().cloned());
                    self.hides_traits |=
                        matches!(item.kind, ItemKind::Trait | ItemKind::Import { .. });
                }
            }
            if inner.len() == before {
                return inner;
            }
        }
    }

    fn mark_live(&mut self, id: usize) {
        let item = &self.items[id];
        self.live.insert(id);
        self.called.extend(item.facts.members.iter().cloned());
        self.by_name.extend(item.names.iter().map(|name| (name.clone(), id)));
        if item.names.is_empty() {
            self.by_name.insert(item.fingerprint.clone(), id);
        }
        let calls = item.facts.members.iter().map(|name| format!(".{name}"));
        for name in item.facts.mentions.iter().cloned().chain(calls) {
            self.users.entry(name).or_default().push(id);
        }
        self.seen.extend(
            item.names.iter().chain(&item.facts.mentions).chain(&item.facts.binds).cloned(),
        );
    }
}
