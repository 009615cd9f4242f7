//! Scans macro calls. The standard library's macros are known. Any other macro is assumed to write
//! every variable that it names.

use proc_macro2::{TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::Visit;
use syn::{Block, Expr, Lit, LitStr, Token};

use super::text::Text;
use super::{Scanner, SideEffect, calls, format_string};
use crate::syntax::{each_token, ends_with, last_name, name_of, segments};

/// For a macro of the standard library, the index of the argument that may be a format string.
fn format_position(name: &str) -> Option<usize> {
    Some(match name.strip_prefix("debug_").unwrap_or(name) {
        "print" | "println" | "eprint" | "eprintln" | "format" | "format_args" => 0,
        "panic" | "todo" | "unimplemented" | "unreachable" => 0,
        "write" | "writeln" | "assert" => 1,
        "assert_eq" | "assert_ne" => 2,
        "vec" | "dbg" => usize::MAX,
        _ => return None,
    })
}

pub(super) fn arguments(call: &syn::Macro) -> Option<Vec<Expr>> {
    let listed = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated);
    let repeated = || {
        let parts = call.parse_body_with(Punctuated::<Expr, Token![;]>::parse_separated_nonempty);
        parts.ok().map(Vec::from_iter)
    };
    listed.ok().map(Vec::from_iter).or_else(repeated)
}

pub(super) fn string(expr: &Expr) -> Option<&LitStr> {
    if let Expr::Lit(syn::ExprLit { lit: Lit::Str(text), .. }) = expr { Some(text) } else { None }
}

impl Scanner<'_> {
    pub(super) fn macro_statement(&mut self, call: &syn::Macro) {
        let first = self.facts.references.len();
        let name = last_name(&call.path).unwrap_or_default();
        let may_bind = match self.names.items.contains(&format!("{name}!")) {
            true => self.names.binding_macros.contains(&format!("{name}!")),
            false => !is_expression(&name) && format_position(&name).is_none(),
        };
        let outer = std::mem::replace(&mut self.place.may_bind, may_bind);
        self.macro_call(call);
        self.place.may_bind = outer;
        self.facts.references[first..].iter_mut().for_each(|it| it.may_rebind |= may_bind);
    }

    pub(super) fn macro_call(&mut self, call: &syn::Macro) {
        let segments = segments(&call.path);
        let name = segments.last().cloned().unwrap_or_default();
        let is_own = self.names.items.contains(&format!("{name}!"));
        let is_standard = match &segments[..] {
            [_] => !is_own && !self.names.items.contains(&name),
            _ => ["std", "core"].contains(&segments[0].as_str()),
        };
        self.facts.mentions.insert(format!("{name}!"));
        self.mention(segments);
        self.facts.awaits |= ["join", "try_join", "select"].contains(&name.as_str())
            && !self.place.in_async
            && !is_own;
        if ["cmd", "run_cmd", "run_fun"].contains(&name.as_str()) {
            self.facts.side_effects.insert(SideEffect::StartsProcess);
        }
        let arguments = arguments(call);
        arguments.iter().filter(|_| is_standard).for_each(|it| self.note_included_file(&name, it));
        match (format_position(&name).filter(|_| is_standard), arguments) {
            (Some(position), Some(arguments)) => self.standard_macro(&name, position, &arguments),
            (_, arguments) => {
                self.within(
                    |place| place.in_unknown_macro = true,
                    |this| this.unknown_macro(call, arguments),
                );
                // The macro may have expanded to a `let`.
                self.place.may_know_more_names |= !is_expression(&name);
            }
        }
    }

    fn standard_macro(&mut self, name: &str, position: usize, arguments: &[Expr]) {
        if let Some(target) = arguments.first().filter(|_| name.starts_with("write")) {
            self.write_to(target);
        }
        let outer = self.place.in_quoting_macro;
        self.place.in_quoting_macro |= ["assert", "debug_assert", "dbg"].contains(&name);
        let mut named = Vec::new();
        for (index, argument) in arguments.iter().enumerate() {
            match argument {
                Expr::Assign(assign) if index > position => {
                    if let Expr::Path(left) = &*assign.left {
                        named.extend(left.path.get_ident().map(name_of));
                    }
                    self.visit_expr(&assign.right);
                }
                _ if index == position && string(argument).is_some() => {}
                _ => self.visit_expr(argument),
            }
        }
        self.place.in_quoting_macro = outer;
        if let Some(template) = arguments.get(position).and_then(string) {
            self.capture(template, &named);
        }
    }

    fn capture(&mut self, template: &LitStr, named: &[String]) {
        let (whole, source) = (template.span().byte_range(), template.token().to_string());
        for name in format_string::captures(&template.value()) {
            if !named.iter().any(|given| given == name) {
                let found = source.find(&format!("{{{name}")).map(|at| whole.start + at + 1);
                let bytes = found.map_or(whole.clone(), |start| start..start + name.len());
                self.refer(name.into(), bytes, false);
            }
        }
    }

    fn unknown_macro(&mut self, call: &syn::Macro, arguments: Option<Vec<Expr>>) {
        let statements = || call.parse_body_with(Block::parse_within).ok();
        let is_rust = if let Some(arguments) = arguments {
            arguments.iter().for_each(|argument| self.visit_expr(argument));
            true
        } else if let Some(statements) = statements() {
            self.scoped(|this| this.statements(&statements));
            true
        } else {
            false
        };
        // Even what parses as Rust may mean something else, so every word counts.
        self.loose_tokens(call.tokens.clone(), !is_rust);
    }

    fn loose_tokens(&mut self, tokens: TokenStream, find_effects: bool) {
        each_token(tokens, &mut |before, token| match token {
            TokenTree::Ident(ident) => {
                let name = name_of(ident);
                let is_member = ends_with(before, ".") && !ends_with(before, "..");
                if find_effects {
                    self.loose_word(before, &name, is_member);
                }
                if is_member || ends_with(before, "::") {
                    self.facts.members.insert(name);
                } else if !ends_with(before, "$") {
                    self.facts.mentions.insert(format!("{name}!"));
                    self.refer(name, ident.span().byte_range(), true);
                }
            }
            TokenTree::Literal(literal) => {
                if let Lit::Str(text) = Lit::new(literal.clone()) {
                    self.capture(&text, &[]);
                    if find_effects {
                        self.facts.texts.push(Text::literal(&text.value()));
                    }
                }
            }
            _ => {}
        });
    }

    /// Notes what a word may do, among tokens that do not parse, such as a macro's definition.
    fn loose_word(&mut self, before: &[TokenTree], name: &str, is_member: bool) {
        self.facts.awaits |= is_member && name == "await" && !self.place.in_async;
        // In a macro's definition, the name may be a `$name`.
        let before = if ends_with(before, "$") { &before[..before.len() - 1] } else { before };
        match before {
            [.., TokenTree::Ident(word)] | [.., TokenTree::Ident(word), TokenTree::Ident(_)]
                if word == "static" && !["ref", "mut", "str"].contains(&name) =>
            {
                let is_lifetime =
                    |count| ends_with(&before[..before.len().saturating_sub(count)], "'");
                if !is_lifetime(1) && !is_lifetime(2) {
                    self.facts.statics.insert(name.into());
                }
            }
            [.., TokenTree::Ident(owner), _, _] if ends_with(before, "::") => {
                self.use_of_function(&[owner.to_string(), name.into()], None);
            }
            _ if is_member && calls::file_method(name).is_some() => {
                self.facts.files.push((Text::unknown(), true));
            }
            _ if is_member => {}
            _ => _ = self.use_of_function(&[name.into()], None),
        }
    }
}

/// Whether the macro is well known never to define a name.
fn is_expression(name: &str) -> bool {
    ["matches", "json", "array", "df", "s", "anyhow", "bail", "ensure", "concat", "stringify"]
        .contains(&name)
        || ["trace", "debug", "info", "warn", "error"].contains(&name)
}
