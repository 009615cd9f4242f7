//! The codes of diagnostics. `docs/errors.md` has a row for each, and a number is never reused.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    UnreadableFile = 101,
    NotANotebook = 102,
    NotRust = 103,
    TooLarge = 104,
    BadMetadata = 105,
    Unsupported = 106,
    NothingToRun = 107,
    BadInclude = 121,
    NameClash = 122,
    BadCrate = 123,
    BadPipeline = 124,

    BadTag = 201,
    MisspeltTag = 202,
    UnknownStep = 203,
    Cycle = 204,
    ConflictingTags = 205,

    Syntax = 301,
    BadCommand = 302,
    IgnoredCommand = 303,
    UnknownVariable = 304,
    MovedVariable = 305,
    BorrowedVariable = 306,
    RedefinedType = 307,
    Rustc = 308,
    UncorrectedCandle = 321,

    BadParameter = 401,
    NotAParameter = 402,
    NotAMetric = 403,
    Joined = 404,
    NotLifted = 405,
    InOrder = 406,
    NotAnOutput = 407,
    NotPortable = 408,

    NoCargo = 501,
    BuildFailed = 502,
    Internal = 503,
    NoPython = 541,
    MissingPackage = 542,

    StepFailed = 601,
}

impl std::fmt::Display for Code {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "K{}", *self as u32)
    }
}
