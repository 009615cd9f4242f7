//! The files that calls name.

use super::{Flow, package};
use crate::ANY_PATH;
use crate::events::{Call, Part, Root, Value};
use crate::known::{
    FILE_MOVERS, FILE_READERS, FILE_WRITERS, PATH_METHODS, PATH_SECOND, STREAM_USERS,
};

const PATH_KEYWORDS: &[&str] =
    &["file", "filename", "filepath", "filepath_or_buffer", "fname", "path", "path_or_buf"];

impl Flow<'_> {
    /// The value of a string or a path, if it is the same in every run.
    pub(super) fn text_of(&self, value: &Value) -> Option<String> {
        const LONGEST: usize = 4096;
        let part = |part: &Part| match part {
            Part::Literal(text) => Some(text.clone()),
            Part::Name(name) => match self.bindings_of(name)[..] {
                [only] => self.bindings[only].text.clone(),
                _ => None,
            },
        };
        let text: String = value.text.as_ref()?.iter().map(part).collect::<Option<_>>()?;
        (text.len() <= LONGEST).then_some(text)
    }

    /// `path` is the callee's dotted path, or empty.
    pub(super) fn note_files(&mut self, call: &Call, path: &str) {
        let name = call.callee.name();
        let is_own = match &call.callee.root {
            Root::Global(root) => path.is_empty() && self.names.contains_key(root),
            _ => false,
        };
        if is_own && call.callee.attributes.is_empty() || STREAM_USERS.has(package(path)) {
            return;
        }
        let texts = Vec::from_iter(call.arguments().filter_map(|it| self.text_of(it)));
        self.unit().texts.extend(texts);
        self.unit().reads_times |= ["getmtime", "getctime", "stat"].contains(&name);
        if FILE_MOVERS.has(path) {
            let paths = Vec::from_iter(call.positional.iter().map(|it| self.text_of(it)));
            return paths.iter().for_each(|path| self.use_file(path.as_ref(), true));
        }
        let is_of_path = PATH_METHODS.has(name)
            && !call.callee.attributes.is_empty()
            && (path.is_empty() || call.callee.has_call);
        let writes = match name {
            "open" => {
                let mode = call.positional.get(usize::from(!is_of_path)).or(call.keyword("mode"));
                let mode = mode.map_or(Some("r".into()), |it| self.text_of(it));
                mode.is_none_or(|mode| mode.contains(['w', 'a', 'x', '+']))
            }
            _ if FILE_WRITERS.has(name) => true,
            _ if FILE_READERS.has(name) && name != "load_state_dict" => false,
            _ => return,
        };
        let is_second = PATH_SECOND.has(name) || PATH_SECOND.has(path);
        let argument = match PATH_KEYWORDS.iter().find_map(|it| call.keyword(it)) {
            _ if is_of_path => Some(&call.receiver),
            None if is_second => call.positional.get(1).or(call.positional.first()),
            named => named.or(call.positional.first()),
        };
        let is_unknown = argument.is_some();
        match argument.and_then(|it| self.text_of(it)) {
            Some(url) if url.contains("://") => self.unit().effects.outside = true,
            Some(known) if known == ":memory:" => {}
            Some(known) => self.use_file(Some(&known), writes),
            None if is_unknown || ["listdir", "scandir", "extractall"].contains(&name) => {
                self.use_file(None, writes);
            }
            None => {}
        }
    }

    pub(super) fn use_file(&mut self, path: Option<&String>, writes: bool) {
        let known = path.filter(|it| !self.has_changed_directory || it.starts_with('/'));
        let path = known.map_or(ANY_PATH.into(), |it| normalise(it));
        if writes && path.ends_with(".py") {
            self.installer = Some(self.current());
        }
        let effects = &mut self.unit().effects;
        if writes { &mut effects.written } else { &mut effects.read }.insert(path);
    }
}

/// Removes `.` and doubled slashes. A pattern becomes the directory that holds its matches.
fn normalise(path: &str) -> String {
    if path.starts_with('~') {
        return ANY_PATH.into();
    }
    let parts = path.split('/').take_while(|part| !part.contains(['*', '?']));
    let parts = Vec::from_iter(parts.filter(|part| !["", "."].contains(part)));
    format!("{}{}", if path.starts_with('/') { "/" } else { "" }, parts.join("/"))
}
