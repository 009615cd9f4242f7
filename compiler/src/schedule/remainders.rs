//! What a cell leaves running or pending at its end: a thread, a server or a destructor.
//!
//! In a plain program, these last until the program ends. So the later cells that could observe
//! them must run in the same process.

use kale_plan::Cause;

use super::footprint::{Footprint, OUTSIDE};
use super::types::Types;
use crate::flow::Flow;
use crate::reach::Effect;

pub(super) struct Remainder {
    pub cause: Cause,
    /// The effects that may still occur.
    pub footprint: Footprint,
    /// Whether the remainder must last until the last cell has ended, as for a thread that prints.
    pub is_seen_by_all: bool,
}

pub(super) fn of(
    flow: &Flow,
    types: &Types<'_>,
    footprints: &[Footprint],
    index: usize,
) -> Vec<Remainder> {
    let (unit, own) = (&flow.units[index], &footprints[index]);
    let mut remainders = Vec::new();
    if own.has(Effect::Listens) {
        let footprint = Footprint { effects: [Effect::Network].into(), ..Footprint::default() };
        remainders.push(Remainder { cause: Cause::Thread, footprint, is_seen_by_all: false });
    }
    if types.own_reach_has(index, Effect::SpawnsThread)
        && !types.own_reach_has(index, Effect::JoinsThread)
    {
        let mut users = unit
            .uses
            .keys()
            .chain(&unit.defines)
            .filter(|&&id| types.is_unstorable(id))
            .flat_map(|&id| types.users(id));
        let is_seen = own.uses_files() || own.has_any(OUTSIDE) || own.has(Effect::Prints);
        // A cell that holds the handle and joins a thread is in this process already.
        let is_joined =
            users.any(|user| user > index && types.own_reach_has(user, Effect::JoinsThread));
        remainders.push(Remainder {
            cause: Cause::Thread,
            footprint: own.clone(),
            is_seen_by_all: is_seen && !is_joined,
        });
    }
    for id in unit.variables.clone().filter(|&id| types.lives_to_the_end(id)) {
        let Some(reach) = types.destructor(id) else { continue };
        let mut footprint = Footprint::of_reach(reach, flow);
        // The destructor may flush any file or connection that the variable's cells have opened.
        let holders = || types.users(id).chain([index]).map(|holder| &footprints[holder]);
        // Closing a plain file changes nothing, unlike closing a socket, a pipe or a locked file.
        let close_shows = footprint.has(Effect::ClosesDescriptor)
            && holders().any(|it| it.has_any(OUTSIDE) || it.has(Effect::LocksFile));
        if footprint.has(Effect::WritesToDescriptor) || close_shows {
            holders().for_each(|holder| footprint.add_outputs(holder));
        }
        let cause = Cause::Destructor(flow.variables[id].name.clone());
        remainders.push(Remainder { cause, is_seen_by_all: reach.has(Effect::Prints), footprint });
    }
    remainders
}
