//! What a task can do outside its process. The supervisor needs this to interpret the task's trace.

use kale_plan::cache_keys::Effects;

use crate::reach::Effect;
use crate::scan::file_calls::Usage;
use crate::schedule::footprint::Footprint;

/// `named` are the strings in the task's source that look like paths.
pub(super) fn of(footprint: &Footprint, named: Vec<String>) -> Effects {
    let written = footprint.paths.iter().filter(|(_, usage)| *usage == Usage::Write);
    let process = footprint.has(Effect::StartsProcess);
    Effects {
        uses_files: footprint.uses_files(),
        reads_times: footprint.has(Effect::ReadsFileTimes),
        reads_variables: footprint.has_any(&[Effect::ReadsVariable, Effect::ReadsAllVariables]),
        network: footprint.has(Effect::Network),
        process,
        is_opaque: footprint.has(Effect::CallsSharedLibrary),
        writes: written.map(|(path, _)| path.clone()).collect(),
        writes_anywhere: process || footprint.has(Effect::WritesFiles),
        named,
    }
}
