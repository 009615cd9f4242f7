//! rustc's errors, traced back to where each part of the program came from.

use serde::Deserialize;

use crate::codegen::{Origin, Source};
use crate::flow::Flow;
use crate::notebook::Notebook;

mod explain;
mod repairs;

#[derive(Debug, Deserialize)]
pub(super) struct Message {
    pub level: String,
    pub rendered: Option<String>,
    message: String,
    code: Option<ErrorCode>,
    spans: Vec<RustcSpan>,
    children: Vec<Message>,
}

#[derive(Debug, Deserialize)]
struct ErrorCode {
    code: String,
}

#[derive(Debug, Deserialize)]
struct RustcSpan {
    file_name: String,
    byte_start: usize,
    byte_end: usize,
    is_primary: bool,
    label: Option<String>,
    suggested_replacement: Option<String>,
    expansion: Option<Box<Expansion>>,
}

#[derive(Debug, Deserialize)]
struct Expansion {
    span: RustcSpan,
}

impl Message {
    fn code(&self) -> &str {
        self.code.as_ref().map_or("", |code| &code.code)
    }

    /// Whether this error only shows that a repair failed, in which case the previous build's
    /// errors are more useful.
    pub fn is_caused_by_repair(&self) -> bool {
        self.message.contains("Settled<")
    }
}

pub(super) struct Interpreter<'a> {
    pub notebook: &'a Notebook,
    pub flow: &'a Flow,
    pub source: &'a Source,
}

impl Interpreter<'_> {
    /// For a span inside another crate's macro, this is the origin of the call.
    fn origin(&self, span: &RustcSpan) -> Option<Origin> {
        let own = (span.file_name == "src/main.rs")
            .then(|| self.source.origin(span.byte_start..span.byte_end));
        own.flatten().or_else(|| self.origin(&span.expansion.as_ref()?.span))
    }

    /// The origins of an error's spans, with their labels. Primary spans come first.
    fn origins<'m>(&self, error: &'m Message) -> Vec<(Origin, &'m str)> {
        let mut spans: Vec<&RustcSpan> = error.spans.iter().collect();
        spans.sort_by_key(|span| !span.is_primary);
        let labelled =
            |span: &'m RustcSpan| Some((self.origin(span)?, span.label.as_deref().unwrap_or("")));
        spans.into_iter().filter_map(labelled).collect()
    }
}
