//! Loading what an earlier run has stored.

use std::io;

use crate::Store;

/// Loads the output `name` of the run with the id `run`. The name is a variable's, or
/// `STEP.VARIABLE`.
///
/// If the type is or contains a type from another crate, such as a tensor, use the macro of the
/// same name.
pub fn earlier_output<T: Store<()>>(run: impl AsRef<str>, name: &str) -> io::Result<T> {
    kale_core::earlier::earlier_output(run.as_ref(), name)
}

/// Like the function of this name, for any type that can pass between steps.
#[macro_export]
#[expect(clippy::crate_in_macro_def, reason = "the marker belongs to the generated crate")]
macro_rules! earlier_output {
    ($run:expr, $name:expr $(,)?) => {
        $crate::__generated::earlier_output::<_, crate::__KaleMarker>(&$run, &$name)
    };
}
