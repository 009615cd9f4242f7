//! Parsing one cell in evcxr's dialect: commands first, then Rust.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::parse::{ParseStream, Parser};
use syn::{Attribute, Block, Stmt};

use crate::diagnostic::{Code, Diagnostic, Span};
use crate::dialect;
use crate::notebook::Cell;

pub(crate) mod cfg;
pub(crate) mod commands;
pub(crate) mod dependencies;
mod tokens;

pub(crate) use tokens::{each_token, ends_with, is_mark, name_of, words};

const MAX_CELL_BYTES: usize = 1 << 20;
const MAX_BRACKETS: usize = 128;
const MAX_CHAIN: usize = 10_000;

/// The stack size that parsing and walking a cell may need within these limits.
const STACK_BYTES: usize = 1 << 30;

/// Runs `work` on a thread whose stack is large enough for any cell within the limits.
pub(crate) fn with_deep_stack<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work);
        thread
            .expect("a thread can be started")
            .join()
            .unwrap_or_else(|it| std::panic::resume_unwind(it))
    })
}

/// The Rust of one cell. Its spans are valid only on the thread that parsed it.
pub(crate) struct Parsed {
    pub attributes: Vec<Attribute>,
    pub statements: Vec<Stmt>,
    pub tokens: TokenStream,
}

pub(crate) fn span_of(cell: usize, node: &impl syn::spanned::Spanned) -> Span {
    Span { cell, bytes: node.span().byte_range() }
}

/// The names in `path`, without any `r#`.
pub(crate) fn segments(path: &syn::Path) -> Vec<String> {
    path.segments.iter().map(|segment| name_of(&segment.ident)).collect()
}

pub(crate) fn last_name(path: &syn::Path) -> Option<String> {
    path.segments.last().map(|last| name_of(&last.ident))
}

/// Parses the cell from the byte `start`, where its commands end.
pub(crate) fn parse(cell: &Cell, start: usize) -> Result<Parsed, Box<Diagnostic>> {
    let at = |span: proc_macro2::Span| Span { cell: cell.number, bytes: span.byte_range() };
    if cell.source.len() > MAX_CELL_BYTES {
        let error = Diagnostic::error(Code::TooLarge, "the cell is too large").in_cell(cell.number);
        return Err(error
            .help("the limit is 1 MiB: put data in a file beside the notebook")
            .into());
    }
    // Blanks in place of the commands keep every offset as it is in the cell.
    let rust = " ".repeat(start) + &cell.source[start..];
    let tokens: TokenStream = rust.parse().map_err(|error: proc_macro2::LexError| {
        unreadable(cell, error.span().byte_range().start)
    })?;
    if let Some(span) = too_deep(tokens.clone(), 0, 0) {
        let help = format!(
            "the limits are {MAX_BRACKETS} levels of brackets and {MAX_CHAIN} tokens in one chain \
             of operations: split the expression with `let`"
        );
        let error = Diagnostic::error(Code::TooLarge, "the code is nested too deeply");
        return Err(error.at(&at(span)).help(help).into());
    }
    let parser = |input: ParseStream<'_>| {
        Ok((input.call(Attribute::parse_inner)?, input.call(Block::parse_within)?))
    };
    let (attributes, statements) =
        parser.parse2(tokens::end_imports(tokens.clone())).map_err(|error| {
            let mut span = at(error.span());
            if span.bytes.is_empty() {
                span.bytes = cell.source.trim_end().len()..cell.source.trim_end().len();
            }
            // After "expected one of", syn lists all that can start an expression or a type.
            let message = error.to_string();
            let cause = message.split(", expected one of").next().unwrap_or(&message);
            syntax_error(cell, &span, cause)
        })?;
    Ok(Parsed { attributes, statements, tokens })
}

fn unreadable(cell: &Cell, at: usize) -> Diagnostic {
    let at = cell.source.floor_char_boundary(at);
    let found = cell.source[at..].chars().next().unwrap_or(' ');
    let cause = match found {
        '(' | '[' | '{' => format!("this `{found}` is never closed"),
        ')' | ']' | '}' => format!("this `{found}` closes no bracket of its kind"),
        '"' => "this string is never closed, or has an unknown escape".into(),
        '\'' => "single quotes hold one character; a string needs double quotes".into(),
        '/' => "this comment is never closed".into(),
        _ => format!("Rust cannot read the token that starts with `{found}`"),
    };
    syntax_error(cell, &Span { cell: cell.number, bytes: at..at + found.len_utf8() }, &cause)
}

fn syntax_error(cell: &Cell, span: &Span, cause: &str) -> Diagnostic {
    let line = cell.source.lines().nth(cell.position(span.bytes.start).0 - 1).unwrap_or("");
    let help = match line.trim_start() {
        line if dialect::is_known(line) => "move the command above the cell's first line of Rust",
        _ if cell.source.lines().any(|line| line.starts_with("<<<<<<< ")) => {
            "the cell has merge conflict markers: resolve the conflict"
        }
        _ => "correct the cell, or tag it `skip` to leave it out",
    };
    Diagnostic::error(Code::Syntax, format!("syntax error: {cause}")).at(span).help(help)
}

/// The first token past the limits. A chain such as `1 + 1 + …` nests without any bracket.
fn too_deep(tokens: TokenStream, brackets: usize, outer: usize) -> Option<proc_macro2::Span> {
    let (mut chain, mut open) = (0, 0usize);
    let mut after_block = false;
    for token in tokens {
        match &token {
            TokenTree::Punct(punct) => match punct.as_char() {
                ';' => (chain, open) = (0, 0),
                ',' => chain = 0,
                // These two nest across commas, in `A<B, C<…>>` and in `|a, b| |c, d| …`.
                '<' | '|' => open += 1,
                '>' => open = open.saturating_sub(1),
                _ => {}
            },
            TokenTree::Ident(word) if after_block && word != "else" && word != "as" => chain = 0,
            _ => {}
        }
        chain += 1;
        after_block = matches!(&token, TokenTree::Group(g) if g.delimiter() == Delimiter::Brace);
        let depth = outer + chain + open;
        match token {
            _ if depth > MAX_CHAIN => return Some(token.span()),
            TokenTree::Group(group) if brackets == MAX_BRACKETS => return Some(group.span_open()),
            TokenTree::Group(group) => {
                if let Some(span) = too_deep(group.stream(), brackets + 1, depth) {
                    return Some(span);
                }
            }
            _ => {}
        }
    }
    None
}
