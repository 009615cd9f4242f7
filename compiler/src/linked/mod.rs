//! Finds what each cell can do by following the relocations in the program's object files.
//!
//! Unlike source text, object files show the code of every crate after `cfg`, macros, generics and
//! imports have been resolved. A call through a pointer is attributed to the code that creates the
//! pointer. The value that holds the pointer is not serialisable, so [`crate::schedule`] propagates
//! the effects to the value's users.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::PathBuf;

use crate::reach::{
    CELL_MARKER, DESTRUCTOR_MARKER, Effect, FILE_CALL_MARKER, Reach, Reaches, WORKERS_MARKER,
};

mod known;
mod objects;

use known::{Rule, Trust};
use objects::{Objects, Section};

/// Analyses a program that was linked from the notebook's `own` object files and from `libraries`.
/// `local_crates` are the names of the user's path dependencies.
pub(crate) fn analyse(
    own: &[PathBuf],
    libraries: &[PathBuf],
    local_crates: &[String],
) -> io::Result<Reaches> {
    let objects = Objects::open(own, libraries)?;
    let mut graph = Graph { objects, local_crates, nodes: HashMap::new() };
    let mut reaches = Reaches::default();
    for (section, name) in graph.objects.users_of_statics(&[CELL_MARKER, WORKERS_MARKER]) {
        let found = graph.walk(&[section])?;
        match number_after(&name, CELL_MARKER) {
            None => reaches.workers.add(&found.reach),
            Some(unit) => reaches.cells.entry(unit).or_default().add(&found.reach),
        }
        for &(variable, destructor) in &found.marked_destructors {
            let mut dropped = graph.walk(&[destructor])?;
            if dropped.drops_trait_object {
                dropped.reach.add(&graph.walk(&found.vtable_destructors)?.reach);
            }
            reaches.destructors.entry(variable).or_default().add(&dropped.reach);
        }
    }
    Ok(reaches)
}

fn number_after(name: &str, marker: &str) -> Option<usize> {
    name.rsplit_once(marker)?.1.split(':').next()?.parse().ok()
}

/// The effects of some sections, excluding the sections that they refer to.
#[derive(Default)]
struct Found {
    reach: Reach,
    /// Each marked destructor, with the index of its variable.
    marked_destructors: Vec<(usize, Section)>,
    vtable_destructors: Vec<Section>,
    drops_trait_object: bool,
}

/// One section, reached at one trust level.
#[derive(Default)]
struct Node {
    own: Found,
    next: Vec<(Section, Trust)>,
}

struct Graph<'a> {
    objects: Objects,
    local_crates: &'a [String],
    nodes: HashMap<(Section, Trust), Node>,
}

impl Graph<'_> {
    fn walk(&mut self, roots: &[Section]) -> io::Result<Found> {
        let mut found = Found::default();
        let mut next = Vec::from_iter(roots.iter().map(|&root| (root, Trust::Own)));
        let mut seen = HashSet::<_>::from_iter(next.clone());
        while let Some(key) = next.pop() {
            if !self.nodes.contains_key(&key) {
                let node = self.read(key.0, key.1)?;
                self.nodes.insert(key, node);
            }
            let node = &self.nodes[&key];
            found.reach.add(&node.own.reach);
            found.marked_destructors.extend(&node.own.marked_destructors);
            found.vtable_destructors.extend(&node.own.vtable_destructors);
            found.drops_trait_object |= node.own.drops_trait_object;
            next.extend(node.next.iter().filter(|&&it| seen.insert(it)));
        }
        Ok(found)
    }

    fn read(&mut self, section: Section, trust: Trust) -> io::Result<Node> {
        let mut node = Node::default();
        let is_in_std = known::is_standard(self.objects.crate_of(section));
        for target in self.objects.targets(section) {
            let symbol = target.symbol.as_str();
            let name = known::plain_name(symbol);
            if let Some(call) = number_after(&name, FILE_CALL_MARKER) {
                node.own.reach.file_calls.insert(call);
                continue;
            }
            let Some(krate) = self.objects.crate_of_target(&target).map(String::from) else {
                known::apply_c_function(&name, is_in_std, trust, &mut node.own.reach);
                continue;
            };
            if trust == Trust::Own && known::spawns_task(&name) {
                node.own.reach.effects.insert(Effect::SpawnsThread);
            }
            if known::is_thread_scope(&name) {
                node.own.reach.effects.insert(Effect::JoinsThread);
            }
            let is_local = krate.is_empty() || self.local_crates.contains(&krate);
            if let Rule::Stop(effects) = known::rule(&name, &krate, is_local) {
                let counts =
                    |it: &&Effect| **it != Effect::ReadsStandardInput || trust == Trust::Own;
                node.own.reach.effects.extend(effects.iter().filter(counts));
                continue;
            }
            let Some(next) = self.objects.section_of(&target)? else { continue };
            if let Some(variable) = number_after(&name, DESTRUCTOR_MARKER) {
                node.own.marked_destructors.push((variable, next));
                continue;
            }
            node.own.drops_trait_object |= known::drops_trait_object(&name);
            if known::is_destructor(&name) && !self.objects.is_code(section) {
                node.own.vtable_destructors.push(next);
            }
            let next_trust = trust.within(&krate, is_local);
            if self.objects.is_writable(next) && known::is_state(&name, &krate, next_trust) {
                node.own.reach.statics.insert(symbol.into(), known::short_name(&name, &krate));
            }
            node.next.push((next, next_trust));
        }
        Ok(node)
    }
}
