//! An `impl` or a `*` import applies to the whole program, so it can change which function a call
//! in an earlier cell resolves to.
//!
//! A definite answer would need types. This module checks the cases in which such a change still
//! compiles.

use std::collections::HashSet;
use std::path::Path;

use super::Flow;
use super::files::{entries, read_rust};
use super::items::{Item, ItemKind};
use super::sites::SourceSite;
use crate::diagnostic::{Code, Diagnostic};
use crate::syntax;

/// The fallback type of an untyped number, and the other types that the number is inferred to have
/// if only their `impl` fits.
const NUMBERS: &[(&str, &[&str])] = &[
    ("i32", &["i8", "i16", "i64", "i128", "isize", "u8", "u16", "u32", "u64", "u128", "usize"]),
    ("f64", &["f32"]),
];
/// The first tokens of the types through which a method call dereferences to another type.
const POINTERS: &[&str] = &["&", "[", "Arc", "Box", "Cow", "PathBuf", "Rc", "String", "Vec"];

/// The names of the prelude that a `*` import can replace without an error.
const PRELUDE: &[&str] = &[
    "drop",
    "size_of",
    "size_of_val",
    "align_of",
    "Box",
    "Vec",
    "String",
    "Some",
    "None",
    "Ok",
    "Err",
];

/// The tokens of an `impl` of a trait, up to its body.
struct Header<'a> {
    trait_name: &'a str,
    self_type: Option<&'a str>,
    words: Vec<&'a str>,
}

impl<'a> Header<'a> {
    fn of(item: &'a Item) -> Option<Header<'a>> {
        let ItemKind::Impl { self_type, trait_name } = &item.kind else { return None };
        let words = item.fingerprint.split(' ').skip_while(|&word| word != "impl");
        Some(Header {
            trait_name: trait_name.as_deref()?,
            self_type: self_type.as_deref(),
            words: words.take_while(|word| !word.starts_with('{')).collect(),
        })
    }

    fn target_starts_with(&self, starts: &[&str]) -> bool {
        let first = self.words.iter().skip_while(|&&word| word != "for").nth(1);
        let start = self.self_type.or_else(|| first?.get(..1));
        start.is_some_and(|start| starts.contains(&start))
    }

    fn gives_numbers_their_default(&self, earlier: &Header) -> bool {
        NUMBERS.iter().any(|(default, others)| {
            self.words.contains(default) && earlier.words.iter().any(|word| others.contains(word))
        })
    }
}

impl Flow {
    /// Rejects a `*` import from the user's own code if an imported name may change what an earlier
    /// cell does.
    pub(super) fn check_late_glob(&self, item: &Item, beside: &[Item]) -> Option<Diagnostic> {
        let ItemKind::Import { is_glob: true, .. } = item.kind else { return None };
        let last_code = self.units.iter().rfind(|unit| unit.has_code())?.cell;
        self.scopes.named(&item.fingerprint).is_none().then_some(())?;
        let (origin, code) = self.origin_of_glob(item, beside)?;
        let words = Vec::from_iter(syntax::words(&code));
        let (mut public, mut methods) = (HashSet::new(), HashSet::new());
        for window in words.windows(3) {
            match *window {
                ["pub", _, name] => _ = public.insert(name),
                [before, "fn", name] if before != "crate" => _ = methods.insert(name),
                _ => {}
            }
        }
        let is_imported = self
            .scopes
            .live_items()
            .any(|it| it.kind.is_import() && it.fingerprint.contains(&origin));
        let may_add_trait = words.contains(&"trait") && !is_imported;
        let name = words.iter().copied().find(|&name| match PRELUDE.contains(&name) {
            true => {
                public.contains(name)
                    && self.scopes.named(name).is_none()
                    && self.used_above.contains(name)
            }
            false => may_add_trait && methods.contains(name) && self.called_above.contains(name),
        })?;
        let message =
            format!("this `*` import also holds for the cells above it, which use `{name}`");
        let error = Diagnostic::error(Code::Unsupported, message).at(&item.span);
        Some(error.help(format!("move it above cell {last_code}, or import by name")))
    }

    /// The name and the code of the module, or of the path dependency, that `glob` imports from.
    fn origin_of_glob(&self, glob: &Item, beside: &[Item]) -> Option<(String, String)> {
        let is_named = |name: &String| glob.facts.mentions.contains(name);
        let is_source = |it: &&Item| it.kind == ItemKind::Module && it.names.iter().any(is_named);
        if let Some(module) = beside.iter().chain(self.scopes.live_items()).find(is_source) {
            let sites = module.facts.sources.iter().map(|it| SourceSite::new(0, it, &self.folder));
            let files = String::from_iter(sites.map(|site| code_in(&site.path)));
            return Some((module.names[0].clone(), module.fingerprint.clone() + &files));
        }
        self.dependencies.crates.iter().find_map(|(key, dependency)| {
            let name = Some(key.replace('-', "_")).filter(is_named)?;
            Some((name, code_in(&dependency.folder()?.join("src"))))
        })
    }

    /// Rejects `item`, which is about to be defined, if it may change what an earlier cell does.
    pub(super) fn check_late_impl(&self, item: &Item) -> Option<Diagnostic> {
        let late = Header::of(item)?;
        let above = || self.scopes.live_items().filter_map(|it| Some((it, Header::of(it)?)));
        let derefs = late.target_starts_with(POINTERS)
            || above().any(|(_, it)| it.trait_name == "Deref" && it.self_type == late.self_type);
        let is_called = item.members.iter().any(|(method, _)| self.scopes.called.contains(method));
        let last_code = self.units.iter().rfind(|unit| unit.has_code())?.cell;
        let (earlier, _) = above().find(|(earlier, header)| {
            let is_nearer = derefs || header.target_starts_with(&["&"]);
            header.trait_name == late.trait_name
                && header.words != late.words
                && earlier.span.cell <= last_code
                && (late.gives_numbers_their_default(header) || (is_called && is_nearer))
        })?;
        let (name, cell) = (late.trait_name, earlier.span.cell);
        let message = format!("this `impl` of `{name}` also holds for the cells above it");
        Some(
            Diagnostic::error(Code::Unsupported, message)
                .at(&item.span)
                .note(format!(
                    "a call that evcxr gives to the `impl` in cell {cell} may get this one"
                ))
                .help(format!("move it to cell {cell}, so that both give the same result")),
        )
    }
}

/// The tokens of a Rust file, or of all Rust files under a directory.
fn code_in(path: &Path) -> String {
    if path.symlink_metadata().is_ok_and(|it| it.is_dir()) {
        return entries(path).map(|it| code_in(&it)).collect();
    }
    let tokens = read_rust(path).and_then(|text| text.parse::<proc_macro2::TokenStream>().ok());
    format!(" {}", tokens.unwrap_or_default())
}
