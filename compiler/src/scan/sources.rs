//! The places where code includes another file: `mod name;`, `#[path]` and `include!`.

use std::ops::Range;

use syn::spanned::Spanned;
use syn::{Expr, LitStr};

use super::{Scanner, macros};
use crate::syntax::name_of;

#[derive(Clone, Debug)]
pub(crate) struct SourceFile {
    /// The string literal that names the file or, for [`Inclusion::Module`], the whole item.
    pub bytes: Range<usize>,
    /// The literal's value, or the module's name.
    pub name: String,
    pub inclusion: Inclusion,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Inclusion {
    /// `mod name;`
    Module,
    /// `#[path]` or `include!`
    Code,
    /// `include_str!` or `include_bytes!`
    Data,
}

impl Scanner<'_> {
    pub(super) fn note_module_file(&mut self, item: &syn::ItemMod) {
        let attribute = item.attrs.iter().find(|it| it.path().is_ident("path"));
        let value = attribute.and_then(|it| it.meta.require_name_value().ok());
        match value.and_then(|it| macros::string(&it.value)) {
            _ if self.place.in_module || self.place.in_unknown_macro => {}
            Some(path) => self.note_source(path, Inclusion::Code),
            None if item.content.is_none() => {
                let (bytes, name) = (item.span().byte_range(), name_of(&item.ident));
                self.facts.sources.push(SourceFile { bytes, name, inclusion: Inclusion::Module });
            }
            None => {}
        }
    }

    pub(super) fn note_included_file(&mut self, name: &str, arguments: &[Expr]) {
        let inclusion = match name {
            "include" => Inclusion::Code,
            "include_str" | "include_bytes" => Inclusion::Data,
            _ => return,
        };
        if let Some(path) = arguments.first().and_then(macros::string) {
            self.note_source(path, inclusion);
        }
    }

    fn note_source(&mut self, path: &LitStr, inclusion: Inclusion) {
        let (bytes, name) = (path.span().byte_range(), path.value());
        self.facts.sources.push(SourceFile { bytes, name, inclusion });
    }
}
