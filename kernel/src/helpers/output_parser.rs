//! Parses the output of cells into text, rich output, and control lines for evcxr.

use kale_core::task::bundle_entry;

use crate::front::{Bundle, PLAIN};
use crate::link::{CellFailure, Note};
use crate::text::Decoder;

const BEGIN: &str = "EVCXR_BEGIN_CONTENT ";
const END: &str = "EVCXR_END_CONTENT";
const COMPLETE: &str = "EVCXR_EXECUTION_COMPLETE";
const PANICKED: &str = "EVCXR_PANIC_NOTIFICATION";
const CHANGED: &str = "EVCXR_VARIABLE_CHANGED_TYPE:";
/// Each marker starts a control line, even after text that has no trailing newline.
const MARKS: [&str; 7] =
    [BEGIN, END, COMPLETE, PANICKED, "EVCXR_ERROR_OCCURRED", CHANGED, "EVCXR_INPUT_REQUEST"];

#[derive(Default)]
pub struct OutputParser {
    /// The messages for the kernel.
    pub notes: Vec<Note>,
    /// The complete control lines for evcxr.
    pub for_evcxr: String,
    stdout: Decoder,
    stderr: Decoder,
    /// Buffered text that may be the start of a marker line.
    held: String,
    /// The header and the text of a block that has yet to end.
    block: Option<(String, String)>,
    /// The last panic, which the cell may still catch, and whether it has been shown.
    panic: Option<(CellFailure, bool)>,
}

impl OutputParser {
    pub fn stderr(&mut self, bytes: &[u8]) {
        let text = self.stderr.decode(bytes);
        self.text(true, &text);
    }

    pub fn stdout(&mut self, bytes: &[u8]) {
        let all = std::mem::take(&mut self.held) + &self.stdout.decode(bytes);
        let mut rest = all.as_str();
        loop {
            let may_be_mark = |at: &usize| {
                let tail = &rest[*at..];
                MARKS.iter().any(|mark| tail.starts_with(mark) || mark.starts_with(tail))
            };
            let at = rest.match_indices('E').map(|(at, _)| at).find(may_be_mark);
            let (text, marked) = rest.split_at(at.unwrap_or(rest.len()));
            match &mut self.block {
                Some((_, content)) => content.push_str(text),
                None => self.text(false, text),
            }
            let Some((line, after)) = marked.split_once('\n') else {
                return self.held = marked.into();
            };
            self.mark(line);
            rest = after;
        }
    }

    fn text(&mut self, stderr: bool, new: &str) {
        match self.notes.last_mut() {
            _ if new.is_empty() => {}
            Some(Note::Text { stderr: was, text }) if *was == stderr => text.push_str(new),
            _ => self.notes.push(Note::Text { stderr, text: new.into() }),
        }
    }

    fn mark(&mut self, line: &str) {
        match self.block.take() {
            Some((header, content)) if line.starts_with(END) => {
                return self.content(&header, content.strip_suffix('\n').unwrap_or(&content));
            }
            Some((_, unended)) => self.text(false, &unended),
            None => {}
        }
        if let Some(header) = line.strip_prefix(BEGIN) {
            return self.block = Some((header.trim().into(), String::new()));
        }
        match line {
            _ if line.starts_with(END) => return self.text(false, &format!("{line}\n")),
            _ if line.starts_with(CHANGED) => self.notes.push(Note::LostVariable),
            PANICKED => {
                let unknown = || CellFailure {
                    is_panic: true,
                    message: "the cell panicked".into(),
                    position: None,
                };
                let fault = self.panic.take().map_or_else(unknown, |(fault, _)| fault);
                self.notes.push(Note::Failed(fault));
            }
            COMPLETE => {
                if let Some(Note::Display { name: None, data }) = self.notes.last() {
                    *self.notes.last_mut().expect("it is there") = Note::Result(data.clone());
                }
                self.end_cell();
                self.notes.push(Note::Finished);
            }
            _ => {}
        }
        self.for_evcxr.extend([line, "\n"]);
    }

    /// Prints a pending panic that did not cause the cell to fail.
    pub fn end_cell(&mut self) {
        if let Some((fault, false)) = self.panic.take() {
            self.text(true, &format!("panicked: {}\n", fault.message));
        }
    }

    fn content(&mut self, header: &str, content: &str) {
        let (mime, name) = match header.split_once(' ') {
            Some((mime, name)) => (mime, Some(name.trim().to_owned())),
            None => (header, None),
        };
        let fault = |is_panic| {
            let (position, message) = content.split_once('\n').unwrap_or_default();
            let numbers = |(line, column): (&str, &str)| line.parse().ok().zip(column.parse().ok());
            CellFailure {
                is_panic,
                message: message.into(),
                position: position.split_once(':').and_then(numbers),
            }
        };
        let note = match mime {
            "kale/started" => Note::Started,
            "kale/job" => Note::Job(content.into()),
            "kale/curves" => Note::Curves(serde_json::from_str(content).unwrap_or_default()),
            "kale/error" => Note::Failed(fault(false)),
            "kale/panic" | "kale/thread" => {
                self.end_cell();
                return self.panic = Some((fault(true), mime == "kale/thread"));
            }
            // As in a pipeline, a final `()` is not shown.
            "kale/result" if content == "()" => return,
            "kale/result" => Note::Result(Bundle::from_iter([(PLAIN.into(), content.into())])),
            _ => return self.display(mime, name, content),
        };
        self.notes.push(note);
    }

    /// Adds a display. Adjacent plain text and rich output are merged, with the text as fallback.
    fn display(&mut self, mime: &str, name: Option<String>, content: &str) {
        let value = bundle_entry(mime, content);
        if let Some(Note::Display { name: last, data }) = self.notes.last_mut()
            && *last == name
            && (name.is_some() || (data.len() == 1 && data.contains_key(PLAIN) != (mime == PLAIN)))
        {
            data.insert(mime.into(), value);
        } else {
            self.notes
                .push(Note::Display { name, data: Bundle::from_iter([(mime.into(), value)]) });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn output_is_sorted_alike_wherever_a_read_ends() {
        let printed = "é EVCXR_OTHER E\nno breakEVCXR_BEGIN_CONTENT text/html\n<b>\nE</b>\nEVCXR_END_CONTENT\n\
                       EVCXR_BEGIN_CONTENT text/plain\nb\nEVCXR_END_CONTENT\n\
                       EVCXR_BEGIN_CONTENT application/json\n[1]\nEVCXR_END_CONTENT\n\
                       EVCXR_EXECUTION_COMPLETE\n";
        let bundle = |value: Value| value.as_object().unwrap().clone();
        for size in 1..=printed.len() {
            let mut output_parser = OutputParser::default();
            printed.as_bytes().chunks(size).for_each(|piece| output_parser.stdout(piece));
            let data = bundle(json!({"text/html": "<b>\nE</b>", "text/plain": "b"}));
            let expected = [
                Note::Text { stderr: false, text: "é EVCXR_OTHER E\nno break".into() },
                Note::Display { name: None, data },
                Note::Result(bundle(json!({"application/json": [1]}))),
                Note::Finished,
            ];
            assert_eq!(output_parser.notes, expected, "in pieces of {size}");
            assert_eq!(output_parser.for_evcxr, "EVCXR_EXECUTION_COMPLETE\n");
        }
    }
}
