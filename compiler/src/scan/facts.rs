//! What a scan finds.

use std::collections::BTreeSet;
use std::ops::Range;

use super::file_calls::FileCall;
use super::sources::SourceFile;
use super::text::Text;

/// The external names that a piece of code uses, and the code's side effects.
#[derive(Clone, Debug, Default)]
pub(crate) struct Facts {
    /// The free names in value position: those that the code does not bind itself.
    pub references: Vec<Reference>,
    /// The first segment of every such path. A macro's name ends in `!`.
    pub mentions: BTreeSet<String>,
    /// The names that the code reaches through `crate`, `self` or `super`, with `*` for a glob.
    pub rooted: BTreeSet<String>,
    /// The names that the code's patterns bind.
    pub binds: BTreeSet<String>,
    /// The names of methods, and the later segments of paths.
    pub members: BTreeSet<String>,
    /// The paths that may be functions passed as values.
    pub function_values: BTreeSet<String>,
    /// The paths passed to known file functions, and whether each function may write.
    pub files: Vec<(Text, bool)>,
    pub file_calls: Vec<FileCall>,
    pub sources: Vec<SourceFile>,
    /// The other strings, some of which may be paths.
    pub texts: Vec<Text>,
    /// The `static`s that the code declares and that can change.
    pub statics: BTreeSet<String>,
    pub side_effects: BTreeSet<SideEffect>,
    /// Whether the code has an `.await` outside any `async`.
    pub awaits: bool,
}

/// One place where code names a value.
#[derive(Clone, Debug)]
pub(crate) struct Reference {
    pub name: String,
    pub bytes: Range<usize>,
    pub may_write: bool,
    /// `false` among a macro's tokens, where a name may mean anything.
    pub is_certain: bool,
    /// Whether [`Facts::files`] already accounts for this reference.
    pub is_file_argument: bool,
    /// Whether a macro may shadow the name, which needs no `mut`.
    pub may_rebind: bool,
}

/// An effect that is visible in the source. Only a build finds all effects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum SideEffect {
    StartsProcess,
    SetsEnvironment,
    ChangesDirectory,
    SetsLogger,
    StartsJob,
    FindsJob,
}
