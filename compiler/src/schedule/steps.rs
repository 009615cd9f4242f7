//! Which sections of the outline are steps, and whether the steps form a valid DAG.

use std::collections::BTreeSet;

use kale_plan::{Cause, Control, Part};
use petgraph::algo::{astar, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};

use super::Edges;
use super::order::Order;
use crate::diagnostic::{Code, Diagnostic};
use crate::flow::Flow;
use crate::outline::{Outline, SectionKind};

/// A step, or one part of a step.
pub(super) struct Step {
    pub section: usize,
    pub part: Part,
    pub units: Vec<usize>,
}

pub(super) struct Steps {
    /// In notebook order.
    pub list: Vec<Step>,
    /// `None` for a unit that only defines items or parameters, outside any step.
    pub of_unit: Vec<Option<usize>>,
    /// The last part of each section's step.
    of_section: Vec<Option<usize>>,
}

pub(super) fn graph(
    needs: impl ExactSizeIterator<Item = impl Iterator<Item = usize>>,
) -> DiGraph<(), ()> {
    let mut graph = DiGraph::new();
    (0..needs.len()).for_each(|_| _ = graph.add_node(()));
    for (to, needs) in needs.enumerate() {
        needs.for_each(|from| _ = graph.add_edge(NodeIndex::new(from), NodeIndex::new(to), ()));
    }
    graph
}

impl Steps {
    pub fn of(flow: &Flow, outline: &Outline, order: &Order) -> Steps {
        let mut units = vec![Vec::new(); outline.sections.len()];
        for (index, unit) in flow.units.iter().enumerate().filter(|(_, unit)| !unit.is_replayed) {
            units[unit.section].push(index);
        }
        let of_section = vec![None; units.len()];
        let mut steps =
            Steps { list: Vec::new(), of_unit: vec![None; flow.units.len()], of_section };
        for (index, (section, units)) in outline.sections.iter().zip(units).enumerate() {
            if section.kind != SectionKind::Step
                && !units.iter().any(|&it| flow.units[it].has_code())
            {
                continue;
            }
            let is_bare = section.prev.is_empty() && section.options == Default::default();
            let may_attach = section.kind == SectionKind::Metrics && is_bare;
            let mut above = flow.units[..units.first().copied().unwrap_or(0)].iter().enumerate();
            let above = above.rfind(|(at, it)| it.is_border || steps.of_unit[*at].is_some());
            let follows_python = above.is_some_and(|(_, it)| it.is_border);
            let attaches =
                may_attach && !follows_python && steps.last_can_take(&units, outline, order);
            for units in units.chunk_by(|&a, &b| flow.units[a].part == flow.units[b].part) {
                if !attaches {
                    let part = flow.units[units[0]].part;
                    steps.list.push(Step { section: index, part, units: Vec::new() });
                }
                let step = steps.list.len() - 1;
                steps.of_section[index] = Some(step);
                units.iter().for_each(|&unit| steps.of_unit[unit] = Some(step));
                steps.list[step].units.extend(units);
                steps.list[step].units.sort_unstable();
            }
        }
        steps
    }

    /// Whether the last step always runs, and already waits for all that `units` need.
    fn last_can_take(&self, units: &[usize], outline: &Outline, order: &Order) -> bool {
        let Some(last) = self.list.len().checked_sub(1) else { return false };
        if let Some((Control::When, _)) = outline.sections[self.list[last].section].control {
            return false;
        }
        let edges = self.edges(outline, order);
        let (mut before, mut next) = (BTreeSet::from([last]), vec![last]);
        while let Some(step) = next.pop() {
            next.extend(
                edges[step].iter().map(|&(from, _)| from).filter(|&from| before.insert(from)),
            );
        }
        let mut needed = units.iter().flat_map(|&unit| &order.waits[unit]);
        needed.all(|&(from, _)| self.of_unit[from].is_none_or(|step| before.contains(&step)))
    }

    pub fn edges(&self, outline: &Outline, order: &Order) -> Edges {
        let of_step = |(index, step): (usize, &Step)| {
            let waits = step.units.iter().flat_map(|&unit| &order.waits[unit]);
            let waits =
                waits.filter_map(|(from, cause)| Some((self.of_unit[*from]?, cause.clone())));
            let mut edges: BTreeSet<_> = waits.filter(|&(from, _)| from != index).collect();
            for from in
                outline.sections[step.section].prev.iter().filter_map(|it| self.of_section[it.0])
            {
                if !edges.iter().any(|&(other, _)| other == from) {
                    edges.insert((from, Cause::Prev));
                }
            }
            edges
        };
        self.list.iter().enumerate().map(of_step).collect()
    }

    /// Reports each cycle, and each `prev:` that goes against the notebook's order.
    pub fn check_order(&self, outline: &Outline, edges: &Edges, diagnostics: &mut Vec<Diagnostic>) {
        let section = |step: usize| &outline.sections[self.list[step].section];
        // A cycle through a merely possible effect is not an error: the cycle's steps are joined.
        let is_certain = |(_, cause): &&(usize, Cause)| {
            matches!(cause, Cause::Variable(_) | Cause::File(_) | Cause::Prev)
        };
        let graph =
            graph(edges.iter().map(|edges| edges.iter().filter(is_certain).map(|&(from, _)| from)));
        let mut in_cycle = BTreeSet::new();
        for members in kosaraju_scc(&graph) {
            let Some(&first) = members.iter().min() else { continue };
            let Some(back) =
                graph.neighbors_directed(first, petgraph::Incoming).find(|it| members.contains(it))
            else {
                continue;
            };
            in_cycle.extend(members.iter().map(|member| member.index()));
            let (_, path) = astar(&graph, first, |it| it == back, |_| 1, |_| 0).unwrap_or_default();
            let ring: Vec<usize> = path.iter().chain([&first]).map(|it| it.index()).collect();
            let names: Vec<&str> = ring.iter().map(|&step| section(step).name.as_str()).collect();
            let message = format!("the steps form a cycle: {}", names.join(" → "));
            let mut error =
                Diagnostic::error(Code::Cycle, message).in_cell(section(ring[0]).first_cell);
            let mut help = "give the later cells of a step that is split a name of their own";
            for (pair, names) in ring.windows(2).zip(names.windows(2)).take(8) {
                let reason = match edges[pair[1]].iter().find(|(from, _)| *from == pair[0]) {
                    Some((_, Cause::Prev)) | None => {
                        help = "remove the `prev:` tag that names a step below, or the step itself";
                        format!("its tag `prev:{}`", names[0])
                    }
                    Some((_, cause)) => format!("`{cause}`"),
                };
                error = error
                    .note(format!("`{}` waits for `{}` because of {reason}", names[1], names[0]));
            }
            diagnostics.push(error.help(help));
        }
        let is_last = |&step: &usize| self.list[step].part == Part::Last;
        for step in (0..self.list.len()).filter(is_last).filter(|step| !in_cycle.contains(step)) {
            for &(named, cell) in &section(step).prev {
                let named = &outline.sections[named];
                if named.first_cell > cell {
                    let message = format!(
                        "`prev:{}` names a step below, in cell {}",
                        named.name, named.first_cell
                    );
                    let error = Diagnostic::error(Code::Cycle, message).in_cell(cell);
                    let error =
                        error.note("a pipeline gives the results of its cells run top to bottom");
                    diagnostics
                        .push(error.help("move that step above this one, or remove the tag"));
                }
            }
        }
    }
}
