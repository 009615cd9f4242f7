//! Code as its tokens, so that comments, layout and line numbers play no part.

use std::collections::BTreeSet;

use proc_macro2::{Delimiter, Group, Spacing, TokenStream, TokenTree};

use crate::syntax::{ends_with, name_of, words};

/// The pairs of punctuation characters whose meaning changes if a space separates them.
const OPERATORS: &str = "&& || << >> += -= *= /= %= ^= &= |= == != <= >= .. .= :: -> =>";
/// Attributes and derives that generate no names and do not read doc comments.
const PLAIN: &str = "doc derive allow expect warn inline must_use repr cfg default serde Debug \
                     Clone Copy Default PartialEq Eq PartialOrd Ord Hash Serialize Deserialize";

#[derive(Clone, Debug, Default)]
pub(super) struct Tokens {
    pub text: String,
    /// Every name that the code may refer to.
    pub words: BTreeSet<String>,
    pub literals: BTreeSet<String>,
    /// The environment variables that the code reads by a literal name. A trace adds the others.
    pub variables: BTreeSet<String>,
    /// The names of the functions and constants that the code defines.
    pub members: BTreeSet<String>,
    pub has_impl: bool,
    /// Whether the code has a third-party attribute or derive, which may expand to anything.
    pub is_expanded: bool,
    /// The doc comments, which are left out of `text` unless `is_expanded` is set.
    pub docs: String,
}

impl Tokens {
    pub fn of(source: &str) -> Tokens {
        let mut code = Tokens::default();
        match source.parse() {
            Ok(tokens) => code.read(tokens, true),
            Err(_) => code.text = source.into(),
        }
        if code.is_expanded {
            code.text += &code.docs;
        }
        code
    }

    pub fn add(&mut self, other: &Tokens) {
        self.text.extend([&*other.text, "\n"]);
        self.words.extend(other.words.iter().cloned());
        self.literals.extend(other.literals.iter().cloned());
        self.variables.extend(other.variables.iter().cloned());
        self.has_impl |= other.has_impl;
    }

    /// Whether the code contains any of the space-separated `words`.
    pub fn mentions_any(&self, words: &str) -> bool {
        words.split_whitespace().any(|word| self.words.contains(word))
    }

    /// The environment variables that the code may set or remove.
    pub fn assigned_variables(&self) -> impl Iterator<Item = &String> {
        let assigns = self.mentions_any("set_var remove_var");
        self.literals.iter().filter(move |text| assigns && words(text).eq([text.as_str()]))
    }

    fn read(&mut self, tokens: TokenStream, holds_items: bool) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        for (index, token) in tokens.iter().enumerate() {
            let (before, after) = (&tokens[..index], &tokens[index + 1..]);
            match token {
                TokenTree::Group(group) if is_attribute(before, group) && is_doc(group) => {
                    self.text.truncate(self.text.rfind('#').unwrap_or(self.text.len()));
                    self.docs += &group.to_string();
                    continue;
                }
                TokenTree::Group(group) => {
                    if is_attribute(before, group) {
                        self.attribute(group);
                    }
                    self.text += &format!("{:?}( ", group.delimiter());
                    self.read(group.stream(), group.delimiter() == Delimiter::Brace);
                    self.text.push(')');
                }
                TokenTree::Ident(word) => {
                    self.text += &word.to_string();
                    self.word(name_of(word), before, after.first(), holds_items);
                }
                TokenTree::Literal(literal) => {
                    self.text += &literal.to_string();
                    string(token).into_iter().for_each(|text| self.literal(text));
                }
                TokenTree::Punct(mark) => {
                    self.text.push(mark.as_char());
                    let pair = after.first().map(|next| format!("{mark}{next}"));
                    let is_operator = |pair: String| OPERATORS.split(' ').any(|it| it == pair);
                    if mark.spacing() == Spacing::Joint && pair.is_some_and(is_operator) {
                        continue;
                    }
                }
            }
            self.text.push(' ');
        }
    }

    fn word(
        &mut self,
        word: String,
        before: &[TokenTree],
        next: Option<&TokenTree>,
        in_block: bool,
    ) {
        let follows = |words: &[&str]| matches!(before.last(), Some(TokenTree::Ident(it)) if words.iter().any(|word| it == word));
        if follows(&["fn", "const"]) {
            self.members.insert(word.clone());
        }
        match word.as_str() {
            // After `->`, `:` or `&`, the word starts a type.
            "impl" if in_block => {
                self.has_impl |= ends_with(before, ";")
                    || matches!(before.last(), None | Some(TokenTree::Group(_)))
                    || follows(&["unsafe"]);
            }
            "var" | "var_os" if !ends_with(before, ".") => {
                if let Some(TokenTree::Group(call)) = next {
                    self.variables
                        .extend(call.stream().into_iter().next().as_ref().and_then(string));
                }
            }
            _ => {}
        }
        self.words.insert(word);
    }

    fn literal(&mut self, text: String) {
        // A format string takes names from its scope.
        let holes = text.split('{').skip(1).filter_map(|rest| Some(rest.split_once('}')?.0));
        self.words.extend(holes.flat_map(words).map(String::from));
        self.literals.insert(text);
    }

    fn attribute(&mut self, group: &Group) {
        let text = group.stream().to_string();
        let count = if text.starts_with("derive") { usize::MAX } else { 1 };
        let is_plain = |word| PLAIN.split_whitespace().any(|it| it == word);
        self.is_expanded |= !words(&text).take(count).all(is_plain);
        // serde names functions in strings.
        self.words.extend(words(&text).map(String::from));
    }
}

fn is_attribute(before: &[TokenTree], group: &Group) -> bool {
    group.delimiter() == Delimiter::Bracket && (ends_with(before, "#") || ends_with(before, "#!"))
}

fn is_doc(attribute: &Group) -> bool {
    matches!(attribute.stream().into_iter().next(), Some(TokenTree::Ident(word)) if word == "doc")
}

fn string(token: &TokenTree) -> Option<String> {
    let TokenTree::Literal(literal) = token else { return None };
    let syn::Lit::Str(text) = syn::Lit::new(literal.clone()) else { return None };
    Some(text.value())
}
