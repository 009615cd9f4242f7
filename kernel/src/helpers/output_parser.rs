//! Parses the output of cells into text, rich output, and control lines for evcxr.

use kale_plan::bundle_entry;
use kale_process::rich::{Block, Parser, Piece};
use kale_process::{Activity, Stream};

use crate::front::{Bundle, PLAIN};
use crate::link::{CellFailure, Note};
use crate::text::Decoder;

const COMPLETE: &str = "EVCXR_EXECUTION_COMPLETE";
const PANICKED: &str = "EVCXR_PANIC_NOTIFICATION";
const CHANGED: &str = "EVCXR_VARIABLE_CHANGED_TYPE:";
/// The markers of evcxr's control lines.
const MARKERS: &[&str] =
    &[COMPLETE, PANICKED, "EVCXR_ERROR_OCCURRED", CHANGED, "EVCXR_INPUT_REQUEST"];

pub struct OutputParser {
    /// The messages for the kernel.
    pub notes: Vec<Note>,
    /// The complete control lines for evcxr.
    pub for_evcxr: String,
    stdout: Decoder,
    stderr: Decoder,
    parser: Parser,
    /// The last panic, which the cell may still catch, and whether it has been shown.
    panic: Option<(CellFailure, bool)>,
}

impl Default for OutputParser {
    fn default() -> Self {
        let (notes, for_evcxr, stdout, stderr) = Default::default();
        let parser = Parser::new(MARKERS, usize::MAX);
        OutputParser { notes, for_evcxr, stdout, stderr, parser, panic: None }
    }
}

impl OutputParser {
    pub fn record(&mut self, activity: Activity<'_>) {
        let Activity::Output(stream, bytes) = activity else { return };
        if stream == Stream::Stderr {
            let text = self.stderr.decode(bytes);
            return self.text(true, &text);
        }
        for piece in self.parser.push(&self.stdout.decode(bytes)) {
            match piece {
                Piece::Text(text) => self.text(false, &text),
                Piece::Block(Block { mime, name, content }) => self.content(&mime, name, &content),
                Piece::Control(line) => self.control(&line),
            }
        }
    }

    fn text(&mut self, stderr: bool, new: &str) {
        match self.notes.last_mut() {
            _ if new.is_empty() => {}
            Some(Note::Text { stderr: was, text }) if *was == stderr => text.push_str(new),
            _ => self.notes.push(Note::Text { stderr, text: new.into() }),
        }
    }

    fn control(&mut self, line: &str) {
        match line {
            _ if let Some(name) = line.strip_prefix(CHANGED) => {
                self.notes.push(Note::LostVariable(name.into()))
            }
            PANICKED => {
                let unknown = || CellFailure {
                    is_panic: true,
                    message: "the cell panicked".into(),
                    position: None,
                };
                let error = self.panic.take().map_or_else(unknown, |(error, _)| error);
                self.notes.push(Note::Failed(error));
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
        if let Some((error, false)) = self.panic.take() {
            self.text(true, &format!("panicked: {}\n", error.message));
        }
    }

    fn content(&mut self, mime: &str, name: Option<String>, content: &str) {
        let to_error = |is_panic| {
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
            "kale/error" => Note::Failed(to_error(false)),
            "kale/panic" | "kale/thread" => {
                self.end_cell();
                return self.panic = Some((to_error(true), mime == "kale/thread"));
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
            printed
                .as_bytes()
                .chunks(size)
                .for_each(|piece| output_parser.record(Activity::Output(Stream::Stdout, piece)));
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
