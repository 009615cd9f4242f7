//! Finds the plots and tables that evcxr's libraries print among a step's standard output.

use std::mem::take;

use kale_core::task::Output;

/// This marker may appear anywhere in a line. The media type follows and, as in the kernel, an
/// optional name.
const BEGIN: &str = "EVCXR_BEGIN_CONTENT ";
const END: &str = "EVCXR_END_CONTENT";

/// A larger output is passed on as plain text.
const LARGEST_OUTPUT: usize = 16 << 20;

/// Separates rich output from plain text, line by line.
#[derive(Default)]
pub(super) struct OutputParser {
    /// The plain text that preceded a rich output on the same line.
    begun: String,
    /// The output that is being printed, and its name if it has one.
    open: Option<(String, Output)>,
    /// The last output of each name, held until the cell ends, since a later output may replace it.
    named: Vec<(String, Output)>,
}

pub(super) enum Parsed {
    Text(String),
    Output(Output),
}

impl OutputParser {
    /// Consumes a line that `cell` printed, and returns any text or output that the line completes.
    pub fn line(&mut self, line: &str, cell: usize) -> Option<Parsed> {
        let Some((name, mut output)) = self.open.take() else {
            let Some((before, header)) = line.split_once(BEGIN) else {
                return Some(Parsed::Text(take(&mut self.begun) + line));
            };
            let (mime, name) = header.trim().split_once(' ').unwrap_or((header.trim(), ""));
            self.begun.push_str(before);
            self.open =
                Some((name.into(), Output { cell, mime: mime.into(), data: String::new() }));
            return None;
        };
        let Some(last) = line.trim_end().strip_suffix(END) else {
            output.data.push_str(line);
            if output.data.len() > LARGEST_OUTPUT {
                return Some(Parsed::Text(format!(
                    "{}{BEGIN}{}\n{}",
                    take(&mut self.begun),
                    output.mime,
                    output.data
                )));
            }
            self.open = Some((name, output));
            return None;
        };
        output.data.push_str(last);
        if last.is_empty() {
            output.data.pop();
        }
        if name.is_empty() {
            return Some(Parsed::Output(output));
        }
        match self.named.iter_mut().find(|(other, _)| *other == name) {
            Some((_, earlier)) => *earlier = output,
            None => self.named.push((name, output)),
        }
        None
    }

    /// Returns the named outputs that were held until the end of the cell.
    pub fn end_cell(&mut self) -> Vec<Output> {
        self.named.drain(..).map(|(_, output)| output).collect()
    }

    /// Returns the remaining text and outputs at the end of the step, even if incomplete.
    pub fn finish(&mut self) -> (String, Vec<Output>) {
        let mut outputs = self.end_cell();
        outputs.extend(self.open.take().map(|(_, output)| output));
        (take(&mut self.begun), outputs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `printed`, `<` begins an output and `>` ends it.
    #[track_caller]
    fn check(printed: &str, text: &str, outputs: &[&str]) {
        let printed = printed.replace('<', BEGIN).replace('>', END);
        let (mut parser, mut plain, mut rich) =
            (OutputParser::default(), String::new(), Vec::new());
        for line in printed.split_inclusive('\n') {
            match parser.line(line, 1) {
                Some(Parsed::Text(line)) => plain += &line,
                Some(Parsed::Output(output)) => rich.push(output),
                None => {}
            }
        }
        let (rest, last) = parser.finish();
        let rich = rich.iter().chain(&last).map(|it| format!("{}: {}", it.mime, it.data));
        assert_eq!(plain + &rest, text);
        assert_eq!(Vec::from_iter(rich), outputs);
    }

    #[test]
    fn an_output_may_begin_and_end_within_a_line() {
        check("<text/html\nx>\nb\n", "b\n", &["text/html: x"]);
        check("a\n<text/html\nx\ny\n>\nb\n", "a\nb\n", &["text/html: x\ny"]);
        check("a<image/png\nx\n>\nb\n", "ab\n", &["image/png: x"]);
        check("a<text/html\nx", "a", &["text/html: x"]);
    }

    #[test]
    fn an_output_replaces_the_last_of_its_name() {
        check("<text/html bar\n1\n>\n<text/html bar\n2\n>\n", "", &["text/html: 2"]);
    }
}
