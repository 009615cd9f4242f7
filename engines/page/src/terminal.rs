//! Printed text as a terminal leaves it.

use std::str::Chars;

/// Applies carriage returns, backspaces and erasures to each line, and drops all other escape
/// sequences, such as colours. So a progress bar takes one line, with its last state.
pub fn visible_text(printed: &str) -> String {
    let mut text = String::with_capacity(printed.len());
    let (mut line, mut column) = (Vec::new(), 0_usize);
    let mut characters = printed.chars();
    while let Some(character) = characters.next() {
        match character {
            '\n' => {
                text.extend(line.drain(..).chain(['\n']));
                column = 0;
            }
            '\r' => column = 0,
            '\u{8}' => column = column.saturating_sub(1),
            '\u{1b}' => match control_sequence(&mut characters) {
                Some("K" | "0K") => line.truncate(column),
                Some("2K") => line.clear(),
                Some("G" | "0G" | "1G") => column = 0,
                _ => {}
            },
            _ => {
                line.resize(line.len().max(column + 1), ' ');
                line[column] = character;
                column += 1;
            }
        }
    }
    text.extend(line);
    text
}

/// Takes the rest of a sequence that begins with `ESC [`, and returns its parameters and command.
fn control_sequence<'a>(characters: &mut Chars<'a>) -> Option<&'a str> {
    let rest = characters.as_str().strip_prefix('[')?;
    let end = rest.find(|it| !matches!(it, ' '..='?'))?;
    let (sequence, rest) =
        matches!(rest.as_bytes()[end], b'@'..=b'~').then(|| rest.split_at(end + 1))?;
    *characters = rest.chars();
    Some(sequence)
}

#[cfg(test)]
mod tests {
    use super::visible_text;

    #[test]
    fn a_line_that_is_rewritten_keeps_its_last_state() {
        let cases = [
            ("\r9%\r10%\r100%\ndone\n", "100%\ndone\n"),
            ("1/2\r2/2\r", "2/2"),
            ("a\r\nb\r\n", "a\nb\n"),
            ("längër\rab", "abngër"),
            ("longer\r\u{1b}[Kab\nlonger\u{1b}[2K\rcd", "ab\ncd"),
            ("wait |\u{8}/\u{8}-", "wait -"),
            ("\u{1b}[1;31mred\u{1b}[0m \u{1b}[é", "red [é"),
        ];
        for (printed, visible) in cases {
            assert_eq!(visible_text(printed), visible);
        }
    }
}
