//! The parts of a format string.

#[derive(Debug, PartialEq)]
pub(crate) enum Piece<'a> {
    Literal(&'a str),
    /// A placeholder: the text before and after the `:` between braces.
    Hole {
        argument: &'a str,
        format: &'a str,
    },
}

pub(crate) fn pieces(mut text: &str) -> Vec<Piece<'_>> {
    let mut pieces = Vec::new();
    while let Some(at) = text.find(['{', '}']) {
        let (brace, rest) = text[at..].split_at(1);
        if let Some(rest) = rest.strip_prefix(brace) {
            pieces.push(Piece::Literal(&text[..=at]));
            text = rest;
            continue;
        }
        pieces.push(Piece::Literal(&text[..at]));
        let (hole, rest) = rest.split_once('}').filter(|_| brace == "{").unwrap_or(("", rest));
        let (argument, format) = hole.split_once(':').unwrap_or((hole, ""));
        pieces.push(Piece::Hole { argument: argument.trim(), format });
        text = rest;
    }
    pieces.push(Piece::Literal(text));
    pieces
}

/// The names that a format string takes from its scope, as values, widths or precisions.
pub(crate) fn captures(text: &str) -> Vec<&str> {
    let in_name = |c: char| c == '_' || c.is_alphanumeric();
    let mut names = Vec::new();
    for piece in pieces(text) {
        let Piece::Hole { argument, format } = piece else { continue };
        names.push(argument);
        for (at, _) in format.match_indices('$') {
            let start = format[..at].trim_end_matches(in_name).len();
            // In `{:0width$}`, the zero is a flag.
            names.push(format[start..at].trim_start_matches('0'));
        }
    }
    names.retain(|name| name.starts_with(|c: char| !c.is_numeric()) && name.chars().all(in_name));
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_widths_and_precisions_are_captured() {
        assert_eq!(captures("{a}{b:>w$.p$} {{c}} {{{d}}}"), ["a", "b", "w", "p", "d"]);
        assert_eq!(captures("{} {0:1$} {:0width$} {x:$<4} {größe:?}"), ["width", "x", "größe"]);
    }
}
