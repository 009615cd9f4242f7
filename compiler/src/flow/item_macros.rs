//! Whether a macro call expands to items, which later cells can use, or to statements.

use std::collections::HashMap;

use proc_macro2::{Group, TokenStream, TokenTree};
use quote::quote;

use crate::scan::Names;
use crate::syntax::{each_token, ends_with, is_mark, last_name};

/// Macros of well-known crates that expand to items.
const KNOWN: &[&str] = &["thread_local", "lazy_static", "bitflags", "store_with_serde", "include"];

pub(super) fn is_item_macro(call: &syn::Macro, names: &Names) -> bool {
    let name = last_name(&call.path).unwrap_or_default();
    KNOWN.contains(&name.as_str()) || names.item_macros.contains(&format!("{name}!"))
}

/// A sample expansion of each rule of a `macro_rules!`.
pub(super) fn samples(rules: TokenStream) -> Vec<TokenStream> {
    let rules: Vec<TokenTree> = rules.into_iter().collect();
    let of_rule = |rule: &[TokenTree]| {
        let [TokenTree::Group(matcher), _, _, TokenTree::Group(body), ..] = rule else {
            return None;
        };
        let mut fragments = HashMap::new();
        each_token(matcher.stream(), &mut |before, kind| {
            if let [.., TokenTree::Ident(name), _] = before
                && ends_with(before, ":")
            {
                fragments.insert(name.to_string(), kind.to_string());
            }
        });
        Some(sample(body.stream(), &fragments))
    };
    rules.chunks(5).filter_map(of_rule).collect()
}

/// Whether the sample expansion of the first rule of a `macro_rules!` consists only of items.
pub(super) fn expands_to_items(rules: TokenStream, names: &Names) -> bool {
    let is_item = |item: &syn::Item| match item {
        syn::Item::Macro(call) => call.ident.is_some() || is_item_macro(&call.mac, names),
        _ => true,
    };
    let file = syn::parse2::<syn::File>(samples(rules).into_iter().next().unwrap_or_default());
    file.is_ok_and(|file| !file.items.is_empty() && file.items.iter().all(is_item))
}

/// `body` with each repetition expanded once, and each `$name` replaced by a placeholder of the
/// same fragment kind.
fn sample(body: TokenStream, fragments: &HashMap<String, String>) -> TokenStream {
    let (mut tokens, mut filled) = (body.into_iter(), TokenStream::new());
    while let Some(token) = tokens.next() {
        filled.extend(match token {
            TokenTree::Group(group) => {
                TokenTree::from(Group::new(group.delimiter(), sample(group.stream(), fragments)))
                    .into()
            }
            _ if !is_mark(&token, "$") => token.into(),
            _ => match tokens.next() {
                Some(TokenTree::Group(repeated)) => {
                    tokens.find(|token| is_mark(token, "*+?"));
                    sample(repeated.stream(), fragments)
                }
                name => {
                    match name.and_then(|name| fragments.get(&name.to_string())).map(String::as_str)
                    {
                        Some("vis") => quote!(),
                        Some("block") => quote!({}),
                        Some("item") => quote!(
                            struct Item;
                        ),
                        Some("lifetime") => quote!('a),
                        _ => quote!(__fragment),
                    }
                }
            },
        });
    }
    filled
}
