//! The files that a task's result may depend on, and the doubts about those that cannot be told.

use std::collections::{BTreeMap, BTreeSet};

use kale_tasks::reuse::{HOLE, Recipe, Usage, Watched};

use super::tokens::Tokens;
use crate::flow::files::Files;
use crate::flow::{self, Flow};
use crate::notebook::Notebook;
use crate::outline::{Outline, SectionKind};
use crate::plan::ParameterKind;
use crate::scan::Deed;
use crate::scan::text::GAP;
use crate::schedule;
use crate::syntax::commands::Preamble;

/// What can lead to a path outside the notebook's folder, with no text that names it.
const ELSEWHERE: &str = "temp_dir tempdir tempfile TempDir NamedTempFile home_dir dirs directories \
                         set_current_dir current_exe hf_hub";
/// One of these is part of the name of any function that changes a file, as far as is known.
const WRITING: &str = "writ create save append copy rename remove backend to_file sink command \
                       export dump store persist unpack extract download permissions checkpoint";
const MOST_LITERALS: usize = 500;
/// In how many folders, from the notebook's upwards, a `.env` file is looked for.
const DOTENV_LEVELS: usize = 10;

/// What leads from one cell to files, with a [`HOLE`] for each string parameter.
pub(super) struct Named {
    files: Files,
    /// The strings in the variables that it uses. A folder's name does not look like a path.
    texts: Vec<String>,
}

pub(super) fn by_cell(
    notebook: &Notebook,
    outline: &Outline,
    flow: &Flow,
) -> BTreeMap<usize, Named> {
    let mut open = Notebook::at(&notebook.path);
    open.cells = notebook.cells.clone();
    let mut has_holes = false;
    for variable in flow.variables.iter().rev() {
        if let Some((parameter, bytes)) = &variable.parameter
            && parameter.kind == ParameterKind::String
        {
            let hole = format!("{:?}", format!("{HOLE}{}{HOLE}", parameter.name));
            open.cells[variable.span.cell - 1].source.replace_range(bytes.clone(), &hole);
            has_holes = true;
        }
    }
    // As plain variables, the parameters lend their holes to the texts that are made of them.
    let mut outline = outline.clone();
    for section in outline.sections.iter_mut().filter(|it| it.kind == SectionKind::Parameters) {
        section.kind = SectionKind::Definitions;
    }
    let opened = has_holes.then(|| flow::analyse(&open, &outline, &mut Vec::new()));
    let flow = opened.as_ref().unwrap_or(flow);
    let named = |(unit, files): (&flow::Unit, Files)| {
        let texts = unit.uses.keys().map(|&id| &flow.variables[id].text);
        let texts = texts.filter(|text| !text.contains(GAP)).cloned().collect();
        (unit.cell, Named { files, texts })
    };
    flow.units.iter().zip(schedule::files_of_units(flow)).map(named).collect()
}

/// What one task does that bears on files.
#[derive(Default)]
pub(super) struct Conduct {
    pub files: Files,
    /// Its code, with all that it reaches.
    pub code: Tokens,
    pub starts_process: bool,
    /// The tasks that it takes values from, at any remove.
    pub sources: BTreeSet<usize>,
}

impl Conduct {
    pub fn add_unit(&mut self, unit: &flow::Unit, named: &BTreeMap<usize, Named>) {
        let named = named.get(&unit.cell);
        self.files.add(named.map_or(&unit.effects.files, |it| &it.files));
        self.code.literals.extend(named.into_iter().flat_map(|it| &it.texts).cloned());
        self.starts_process |= unit.effects.deeds.contains(&Deed::StartsProcess)
            || unit.preamble.iter().any(|it| matches!(it, Preamble::Shell(_)));
    }

    fn may_lead_elsewhere(&self) -> bool {
        let code = &self.code;
        code.says_any(ELSEWHERE)
            || (code.any_variable || !code.variables.is_empty())
            || code.literals.iter().any(|text| ["..", "../", "/"].contains(&text.as_str()))
    }

    fn texts(&self) -> impl Iterator<Item = &String> {
        let may_be_path = |text: &&String| {
            text.len() <= 200
                && text.contains(char::is_alphanumeric)
                && !text.contains(|c: char| (c.is_control() && c != HOLE) || "{*".contains(c))
        };
        self.code.literals.iter().filter(may_be_path).take(MOST_LITERALS)
    }

    /// `above` are the tasks before this one, and `is_vouched` tells of a `cache:enabled` tag.
    pub fn complete(&self, recipe: &mut Recipe, above: &[Conduct], is_vouched: bool) {
        let is_path = |type_name: &str| type_name.contains("std::path::");
        let is_unknown =
            self.files.unknown || recipe.inputs.iter().any(|it| is_path(&it.1.type_name));
        // A path that cannot be worked out may have come in any of its values.
        let sources = self.sources.iter().map(|&task| &above[task]).filter(|_| is_unknown);
        let mut paths = BTreeMap::new();
        for conduct in sources.clone().chain([self]) {
            let texts = conduct.files.named.keys().chain(conduct.texts());
            paths.extend(texts.map(|path| (path, Usage::Perhaps)));
        }
        let usage = |may_write| if may_write { Usage::MayWrite } else { Usage::Reads };
        paths.extend(self.files.named.iter().map(|(path, &may_write)| (path, usage(may_write))));
        let levels = if self.code.uses_dotenv() { DOTENV_LEVELS } else { 0 };
        let dotenv: Vec<String> = (0..levels).map(|up| "../".repeat(up) + ".env").collect();
        dotenv.iter().for_each(|path| _ = paths.entry(path).or_insert(Usage::Reads));
        let watch = |(path, usage): (&String, Usage)| {
            let is_handed = above.iter().any(|it| it.files.named.get(path) == Some(&true));
            Watched { path: path.clone(), usage, is_handed }
        };
        recipe.paths = paths.into_iter().map(watch).collect();
        recipe.watches_folder = is_unknown;

        let writes = |word: &String| {
            let word = word.to_lowercase();
            WRITING.split_whitespace().any(|part| word.contains(part))
        };
        recipe.can_write = self.starts_process || self.code.words.iter().any(writes);
        recipe.leaves_process = self.starts_process && self.code.says_any("spawn");
        let is_lost = |it: &Conduct| it.may_lead_elsewhere() || it.starts_process;
        recipe.doubt = if is_unknown && (self.may_lead_elsewhere() || sources.clone().any(is_lost)) {
            Some("it uses a path that cannot be worked out, and may lie outside the notebook's folder")
        } else if recipe.leaves_process {
            Some("it starts a process that may go on running")
        } else if self.starts_process && !is_vouched {
            Some("it starts a process, which may use anything; `cache:enabled` vouches for it")
        } else {
            None
        }
        .map(String::from);
    }
}
