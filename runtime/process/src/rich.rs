//! Finds the plots and tables that evcxr's libraries print among standard output.

use std::mem::take;

/// The rest of this marker's line is the media type, and optionally a name.
const BEGIN: &str = "EVCXR_BEGIN_CONTENT ";
const END: &str = "EVCXR_END_CONTENT";

#[derive(Debug, PartialEq)]
pub enum Piece {
    /// Plain text, which may end anywhere in a line.
    Text(String),
    Block(Block),
    /// A line, without its line break, that starts with one of the parser's own markers.
    Control(String),
}

/// A rich output.
#[derive(Debug, PartialEq)]
pub struct Block {
    pub mime: String,
    /// Outputs with the same name replace each other.
    pub name: Option<String>,
    /// The content: text, or base64 for a binary type.
    pub content: String,
}

/// A streaming parser. A marker counts anywhere in a line.
pub struct Parser {
    markers: &'static [&'static str],
    largest: usize,
    /// Text that may be the start of a marker's line.
    held: String,
    open: Option<Block>,
}

impl Parser {
    /// `markers` start control lines, and must begin with `E`. A block of more than `largest` bytes
    /// is passed on as plain text.
    pub fn new(markers: &'static [&'static str], largest: usize) -> Parser {
        Parser { markers, largest, held: String::new(), open: None }
    }

    /// Returns the pieces that `text` completes.
    pub fn push(&mut self, text: &str) -> Vec<Piece> {
        let (all, mut pieces) = (take(&mut self.held) + text, Vec::new());
        let mut rest = all.as_str();
        loop {
            let may_be_marker = |at: &usize| {
                let (tail, mut markers) = (&rest[*at..], [BEGIN, END].iter().chain(self.markers));
                markers.any(|marker| tail.starts_with(marker) || marker.starts_with(tail))
            };
            let at = rest.match_indices('E').map(|(at, _)| at).find(may_be_marker);
            let (text, marked) = rest.split_at(at.unwrap_or(rest.len()));
            self.add_text(text, &mut pieces);
            let Some((line, after)) = marked.split_once('\n') else {
                match marked.len() > self.largest {
                    true => self.add_text(marked, &mut pieces),
                    false => self.held = marked.into(),
                }
                return pieces;
            };
            self.add_marked_line(line, &mut pieces);
            rest = after;
        }
    }

    /// Returns what is left at the end of the output, even if it is incomplete.
    pub fn finish(&mut self) -> Vec<Piece> {
        let (held, mut pieces) = (take(&mut self.held), Vec::new());
        match self.open.is_some() && held.starts_with(END) {
            true => self.add_marked_line(&held, &mut pieces),
            false => self.add_text(&held, &mut pieces),
        }
        pieces.extend(self.open.take().map(Piece::Block));
        pieces
    }

    fn add_text(&mut self, text: &str, pieces: &mut Vec<Piece>) {
        match &mut self.open {
            Some(block) => block.content.push_str(text),
            None => pieces.extend((!text.is_empty()).then(|| Piece::Text(text.into()))),
        }
        if let Some(block) = self.open.take_if(|block| block.content.len() > self.largest) {
            pieces.push(Piece::Text(format!("{BEGIN}{}\n{}", block.mime, block.content)));
        }
    }

    fn add_marked_line(&mut self, line: &str, pieces: &mut Vec<Piece>) {
        match self.open.take() {
            Some(mut block) if line.starts_with(END) => {
                block
                    .content
                    .truncate(block.content.strip_suffix('\n').map_or(usize::MAX, str::len));
                return pieces.push(Piece::Block(block));
            }
            Some(unended) => self.add_text(&unended.content, pieces),
            None => {}
        }
        if let Some(header) = line.strip_prefix(BEGIN).map(str::trim) {
            let (mime, name) = header.split_once(' ').unwrap_or((header, ""));
            let name = (!name.is_empty()).then(|| name.trim().into());
            self.open = Some(Block { mime: mime.into(), name, content: String::new() });
        } else if line.starts_with(END) {
            self.add_text(&format!("{line}\n"), pieces);
        } else {
            pieces.push(Piece::Control(line.into()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In `printed`, `<` begins an output and `>` ends it.
    #[track_caller]
    fn check(printed: &str, expected: &str) {
        let printed = printed.replace('<', BEGIN).replace('>', END);
        for size in 1..=printed.len() {
            let (mut parser, mut pieces) = (Parser::new(&["EXIT"], 100), Vec::new());
            for chunk in printed.as_bytes().chunks(size) {
                pieces.extend(parser.push(str::from_utf8(chunk).unwrap()));
            }
            let shown = pieces.into_iter().chain(parser.finish()).map(|piece| match piece {
                Piece::Text(text) => text.replace(BEGIN, "<").replace(END, ">"),
                Piece::Block(Block { mime, name, content }) => {
                    format!("[{mime} {name:?} {content}]")
                }
                Piece::Control(line) => format!("({line})"),
            });
            assert_eq!(String::from_iter(shown), expected, "in chunks of {size}");
        }
    }

    #[test]
    fn an_output_may_begin_and_end_within_a_line() {
        check("<text/html\nx>\nb\n", "[text/html None x]b\n");
        check("a\n<text/html bar\nx\ny\n>\nE", "a\n[text/html Some(\"bar\") x\ny]E");
        check("a<image/png\nx\n>", "a[image/png None x]");
        check("a<text/html\nx", "a[text/html None x]");
    }

    #[test]
    fn control_lines_and_oversized_outputs_are_no_blocks() {
        check("aEXIT 1\n>\n", "a(EXIT 1)>\n");
        let large = format!("<text/html\n{}\n>\n", "x".repeat(200));
        check(&large, &large);
    }
}
