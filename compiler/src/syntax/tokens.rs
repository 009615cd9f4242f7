//! Reading code by its tokens or words, where it need not parse.

use proc_macro2::{Ident, Punct, Spacing, TokenStream, TokenTree};

/// An identifier without any `r#`.
pub(crate) fn name_of(ident: &Ident) -> String {
    let name = ident.to_string();
    name.strip_prefix("r#").map(String::from).unwrap_or(name)
}

/// Calls `visit` for each token at any depth, passing the tokens that precede it within the same
/// brackets, and the token itself.
pub(crate) fn each_token(tokens: TokenStream, visit: &mut impl FnMut(&[TokenTree], &TokenTree)) {
    let tokens: Vec<TokenTree> = tokens.into_iter().collect();
    for (index, token) in tokens.iter().enumerate() {
        match token {
            TokenTree::Group(group) => each_token(group.stream(), visit),
            _ => visit(&tokens[..index], token),
        }
    }
}

/// Whether `token` is one of the punctuation characters in `marks`.
pub(crate) fn is_mark(token: &TokenTree, marks: &str) -> bool {
    matches!(token, TokenTree::Punct(it) if marks.contains(it.as_char()))
}

/// Whether `tokens` ends with the punctuation `symbol`.
pub(crate) fn ends_with(tokens: &[TokenTree], symbol: &str) -> bool {
    tokens.len() >= symbol.len()
        && (tokens.iter().rev().zip(symbol.chars().rev()))
            .all(|(token, c)| matches!(token, TokenTree::Punct(punct) if punct.as_char() == c))
}

/// The runs of letters, digits and `_` in any text.
pub(crate) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c != '_' && !c.is_alphanumeric()).filter(|word| !word.is_empty())
}

/// Adds the semicolon to each top-level `use` that lacks one, which evcxr accepts.
pub(super) fn end_imports(tokens: TokenStream) -> TokenStream {
    let semicolon = || TokenTree::from(Punct::new(';', Spacing::Alone));
    let is_word =
        |token: &TokenTree, word: &str| matches!(token, TokenTree::Ident(it) if it == word);
    // Whether the tokens so far end in a complete import, if they are within one.
    let (mut ended, mut is_complete) = (Vec::new(), None);
    for token in tokens {
        is_complete = match is_complete {
            // `use<'a>` is a bound.
            Some(_) if is_mark(&token, ";<") => None,
            Some(_) if is_mark(&token, ":") || is_word(&token, "as") => Some(false),
            Some(false) => Some(true),
            Some(true) => {
                ended.push(semicolon());
                is_word(&token, "use").then_some(false)
            }
            None => is_word(&token, "use").then_some(false),
        };
        ended.push(token);
    }
    ended.into_iter().chain((is_complete == Some(true)).then(semicolon)).collect()
}
