//! Calls of file functions whose paths appear in the source.
//!
//! The object files show only that code may use some file. For these calls, the source shows which
//! file, and whether the file is written. rustc checks that each call is to the expected function.

use std::ops::Range;

use syn::Expr;
use syn::spanned::Spanned;

use super::Scanner;
use super::text::Text;
use crate::syntax::segments;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Usage {
    Read,
    Write,
    /// `create_dir_all`, which also creates parent directories, and is idempotent.
    CreateFolders,
}

use Usage::{CreateFolders, Read, Write};

/// A full path, the number of arguments, and the use of each leading argument that is a path.
/// The paths of [`SAVE_TENSORS`] and of methods start at the second argument.
type Function = (&'static str, usize, &'static [Usage]);

const SAVE_TENSORS: Function = ("candle_core::safetensors::save", 2, &[Write]);
/// Any `x.save(path)` is assumed to be this function, until rustc rejects the guess.
const SAVE_WEIGHTS: Function = ("candle_nn::VarMap::save", 2, &[Write]);
const FUNCTIONS: &[Function] = &[
    SAVE_TENSORS,
    ("candle_core::safetensors::load", 2, &[Read]),
    ("std::fs::read", 1, &[Read]),
    ("std::fs::read_to_string", 1, &[Read]),
    ("std::fs::read_dir", 1, &[Read]),
    ("std::fs::metadata", 1, &[Read]),
    ("std::fs::exists", 1, &[Read]),
    ("std::fs::write", 2, &[Write]),
    ("std::fs::copy", 2, &[Read, Write]),
    ("std::fs::remove_file", 1, &[Write]),
    ("std::fs::remove_dir", 1, &[Write]),
    ("std::fs::remove_dir_all", 1, &[Write]),
    ("std::fs::create_dir", 1, &[Write]),
    ("std::fs::create_dir_all", 1, &[CreateFolders]),
    ("std::fs::File::open", 1, &[Read]),
    ("std::fs::File::create", 1, &[Write]),
    ("std::fs::File::create_new", 1, &[Write]),
    ("csv::Reader::from_path", 1, &[Read]),
    ("csv::Writer::from_path", 1, &[Write]),
    ("image::open", 1, &[Read]),
    ("image::ImageReader::open", 1, &[Read]),
];
/// Methods that take `&self` and a path, each paired with the function that starts the receiver's
/// call chain.
const METHODS: &[(&str, Function)] = &[
    ("std::fs::OpenOptions::new", ("std::fs::OpenOptions::open", 2, &[Write])),
    ("std::fs::File::options", ("std::fs::OpenOptions::open", 2, &[Write])),
    ("csv::ReaderBuilder::new", ("csv::ReaderBuilder::from_path", 2, &[Read])),
    ("csv::WriterBuilder::new", ("csv::WriterBuilder::from_path", 2, &[Write])),
];

#[derive(Clone, Debug)]
pub(crate) struct FileCall {
    /// The function's name or, for a method, the receiver.
    pub callee: Range<usize>,
    /// For a method, the byte at which its argument starts.
    pub argument: Option<usize>,
    pub function: &'static str,
    pub arity: usize,
    pub paths: Vec<(Text, Usage)>,
}

impl Scanner<'_> {
    pub(super) fn note_file_function(&mut self, call: &syn::ExprCall) {
        let found = self.callee(call).and_then(|path| FUNCTIONS.iter().find(|it| it.0 == path));
        if let Some(function) = found.filter(|it| it.1 == call.args.len()) {
            let paths = call.args.iter().skip((*function == SAVE_TENSORS).into());
            self.note_file_call(function, &call.func, None, paths);
        }
    }

    pub(super) fn note_file_method(&mut self, call: &syn::ExprMethodCall) {
        let mut start = &*call.receiver;
        while let Expr::MethodCall(inner) = start {
            start = &inner.receiver;
        }
        let method = format!("::{}", call.method);
        let function = match start {
            Expr::Call(start) => self.callee(start).and_then(|start| {
                Some(&METHODS.iter().find(|it| it.0 == start && it.1.0.ends_with(&method))?.1)
            }),
            _ => (call.method == "save").then_some(&SAVE_WEIGHTS),
        };
        if let Some(function) = function.filter(|_| call.args.len() == 1) {
            let argument = call.args[0].span().byte_range().start;
            self.note_file_call(function, &call.receiver, Some(argument), call.args.iter());
        }
    }

    fn callee(&self, call: &syn::ExprCall) -> Option<String> {
        let Expr::Path(path) = &*call.func else { return None };
        let path = self.full_path(&segments(&path.path)).join("::");
        // Assume that these names come from a `*` import.
        let prefix = match path.split("::").next()? {
            "fs" => "std::",
            "File" | "OpenOptions" => "std::fs::",
            _ => "",
        };
        Some(format!("{prefix}{path}"))
    }

    fn note_file_call<'e>(
        &mut self,
        &(function, arity, usages): &Function,
        callee: &Expr,
        argument: Option<usize>,
        arguments: impl Iterator<Item = &'e Expr>,
    ) {
        // A macro may print or parse its argument's text, so that text must not be edited.
        if self.place.in_unknown_macro || self.place.in_quoting_macro {
            return;
        }
        let paths = arguments.zip(usages).map(|(it, &usage)| (self.text_of(it), usage)).collect();
        let callee = callee.span().byte_range();
        self.facts.file_calls.push(FileCall { callee, argument, function, arity, paths });
    }
}
