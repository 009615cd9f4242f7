//! Kale's cell tags, and those that kale-rs adds.

use kale_plan::Options;

use crate::diagnostic::{Code, Diagnostic, closest};
use crate::notebook::Cell;
use crate::options;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Tag {
    Role(Role),
    Prev(String),
    Options(Box<Options>),
}

/// What a cell is for. A cell has at most one role.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Imports,
    Functions,
    Parameters,
    Metrics,
    Skip,
    Step(String),
}

const INDEPENDENT: &str = "independent";
const ROLES: &[(&str, Role)] = &[
    ("imports", Role::Imports),
    ("functions", Role::Functions),
    ("pipeline-parameters", Role::Parameters),
    ("pipeline-metrics", Role::Metrics),
    ("skip", Role::Skip),
];

impl Cell {
    pub fn has_role(&self, role: Role) -> bool {
        let wanted = Some(Tag::Role(role));
        self.is_code && self.tags.iter().any(|tag| parse(tag).is_ok_and(|tag| tag == wanted))
    }
}

/// Parses one tag. Returns `None` for another tool's tag.
pub(crate) fn parse(tag: &str) -> Result<Option<Tag>, Box<Diagnostic>> {
    let tag = tag.trim();
    let Some((key, value)) = tag.split_once(':') else { return parse_word(tag) };
    let (key, value) = (key.trim().to_lowercase(), value.trim());
    match key.as_str() {
        "step" | "block" | "prev" if value.is_empty() => return Ok(None),
        "step" | "block" => return Ok(Some(Tag::Role(Role::Step(step_name(tag, value)?)))),
        "prev" => return Ok(Some(Tag::Prev(step_name(tag, value)?))),
        "notebook" => {
            let message = format!("`{tag}` is ignored: sub-pipelines are not supported");
            let help = "copy that notebook's cells into this one";
            return Err(Diagnostic::warning(Code::Unsupported, message).help(help).into());
        }
        _ => {}
    }
    let Some(option) = options::TAGS.iter().find(|it| it.key == key) else {
        let keys = options::TAGS.iter().map(|it| it.key).chain(["step", "block", "prev"]);
        return near_miss(tag, closest(&key, keys).map(|key| format!("{key}:{value}")));
    };
    let options = (option.read)(value).ok_or_else(|| {
        Diagnostic::error(Code::BadTag, format!("cannot read the tag `{tag}`"))
            .help(format!("write {}", option.form))
    })?;
    Ok(Some(Tag::Options(options.into())))
}

fn parse_word(tag: &str) -> Result<Option<Tag>, Box<Diagnostic>> {
    let word = tag.to_lowercase();
    if let Some((_, role)) = ROLES.iter().find(|(name, _)| *name == word) {
        return Ok(Some(Tag::Role(role.clone())));
    }
    if word == INDEPENDENT {
        return parse(&format!("{INDEPENDENT}:enabled"));
    }
    let meant = match word.split_once([' ', '=', ';']) {
        Some((key @ ("step" | "prev"), name)) => Some(format!("{key}:{}", name.trim())),
        _ => closest(&word, ROLES.iter().map(|(name, _)| *name).chain([INDEPENDENT]))
            .map(String::from),
    };
    near_miss(tag, meant)
}

fn near_miss(tag: &str, meant: Option<String>) -> Result<Option<Tag>, Box<Diagnostic>> {
    let Some(meant) = meant else { return Ok(None) };
    let warning = Diagnostic::warning(Code::MisspeltTag, format!("the tag `{tag}` is ignored"));
    Err(warning.help(format!("did you mean `{meant}`?")).into())
}

fn step_name(tag: &str, name: &str) -> Result<String, Box<Diagnostic>> {
    let name = name.to_lowercase();
    // Combining accents are neither letters nor ASCII, and some keyboards type them.
    let allowed = |c: char| c == '_' || c.is_alphanumeric() || !(c.is_ascii() || c.is_whitespace());
    let digit_first = name.starts_with(|c: char| c.is_ascii_digit());
    if name.chars().all(allowed) && !digit_first {
        return Ok(name);
    }
    let fixed = name.replace(|c| !allowed(c), "_");
    let fixed = if digit_first { format!("step_{fixed}") } else { fixed };
    let help = format!("use letters, digits and `_`, with no digit first, as in `{fixed}`");
    let message = format!("the tag `{tag}` has no valid step name");
    Err(Diagnostic::error(Code::BadTag, message).help(help).into())
}
