//! Splits a stream of bytes into lines of text.

/// A longer line is split, so that output without line breaks cannot exhaust memory.
const LONGEST_LINE: usize = 1 << 20;

/// The unfinished line of one stream.
#[derive(Default)]
pub struct Lines(Vec<u8>);

impl Lines {
    /// Returns the lines that `bytes` complete, with their line breaks. Only the fragments of a
    /// very long line have none.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<String> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|&byte| byte == b'\n') {
            self.0.extend(piece);
            if piece.ends_with(b"\n") {
                lines.extend(self.finish());
            } else if self.0.len() > LONGEST_LINE {
                // The last character may be incomplete.
                let (end, starts_character) =
                    (self.0.len(), |&at: &usize| self.0[at] & 0xc0 != 0x80);
                let at = (end - 4..end).find(starts_character).unwrap_or(end);
                let rest = self.0.split_off(at);
                lines.extend(self.finish());
                self.0 = rest;
            }
        }
        lines
    }

    pub fn finish(&mut self) -> Option<String> {
        let line = std::mem::take(&mut self.0);
        (!line.is_empty()).then(|| String::from_utf8_lossy(&line).into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_is_split_between_characters() {
        let (text, mut lines) = ("é".repeat(LONGEST_LINE) + "\nrest", Lines::default());
        let parts = Vec::from_iter(text.as_bytes().chunks(4097).flat_map(|it| lines.push(it)));
        assert_eq!(parts.len(), 2);
        assert!(parts.concat() + &lines.finish().unwrap() == text);
    }
}
