//! Kale's cell tags, and those that kale-rs adds.

use crate::diagnostic::{Code, Diagnostic, closest};
use crate::names;
use crate::plan::{Options, SecretKey};

mod options;
pub(crate) use kale_pod::quantity;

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

const ROLES: &[(&str, Role)] = &[
    ("imports", Role::Imports),
    ("functions", Role::Functions),
    ("pipeline-parameters", Role::Parameters),
    ("pipeline-metrics", Role::Metrics),
    ("skip", Role::Skip),
];

/// Reads what follows the key into the options. `None` means that it is malformed.
type ReadOption = fn(&str, &mut Options) -> Option<()>;

/// Each option's key, its form, and how to read it.
const OPTIONS: &[(&str, &str, ReadOption)] = &[
    ("limit", "`limit:RESOURCE:AMOUNT`, as in `limit:memory:2Gi`", |text, options| {
        resource(text).map(|entry| options.limits.extend([entry]))
    }),
    ("request", "`request:RESOURCE:AMOUNT`, as in `request:cpu:500m`", |text, options| {
        resource(text).map(|entry| options.requests.extend([entry]))
    }),
    (
        "label",
        "`label:KEY:VALUE`, each up to 63 letters, digits, `-`, `_` or `.`",
        |text, options| {
            let entry = pair(text).filter(|(_, value)| value.is_empty() || names::is_word(value));
            entry.map(|entry| options.labels.extend([entry]))
        },
    ),
    (
        "annotation",
        "`annotation:KEY:VALUE`, with a key such as `example.com/owner`",
        |text, options| pair(text).map(|entry| options.annotations.extend([entry])),
    ),
    ("secret", "`secret:NAME:KEY:VARIABLE`, as in `secret:hub:token:HF_TOKEN`", |text, options| {
        secret(text).map(|entry| options.secrets.extend([entry]))
    }),
    ("image", "`image:REFERENCE`, as in `image:debian:12`", |text, options| {
        let valid = |c: char| c.is_ascii_alphanumeric() || "-_./:@".contains(c);
        (!text.is_empty() && text.chars().all(valid)).then(|| options.image = Some(text.into()))
    }),
    ("cache", "`cache:enabled` or `cache:disabled`", |text, options| {
        switch(text).map(|on| options.cache = Some(on))
    }),
    ("report", "`report:enabled` or `report:disabled`", |text, options| {
        switch(text).map(|on| options.report = Some(on))
    }),
    ("retry", "`retry:COUNT`, with a count from 0 to 100", |text, options| {
        text.parse().ok().filter(|&count| count <= 100).map(|count| options.retries = Some(count))
    }),
    ("timeout", "`timeout:SECONDS`, with a whole number above 0", |text, options| {
        let seconds = text.parse::<i32>().ok().filter(|&seconds| seconds > 0)?;
        u64::try_from(seconds).ok().map(|seconds| options.timeout = Some(seconds))
    }),
    ("compute", "`compute:PROFILE`", |text, options| {
        names::is_word(text).then(|| options.compute = Some(text.into()))
    }),
];

/// Reads one tag. A tag of another tool gives `None`.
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
    let Some((_, form, read)) = OPTIONS.iter().find(|(name, ..)| *name == key) else {
        let keys = OPTIONS.iter().map(|(key, ..)| *key).chain(["step", "block", "prev"]);
        return near_miss(tag, closest(&key, keys).map(|key| format!("{key}:{value}")));
    };
    let mut options = Box::<Options>::default();
    read(value, &mut options).ok_or_else(|| {
        Diagnostic::error(Code::BadTag, format!("cannot read the tag `{tag}`"))
            .help(format!("write {form}"))
    })?;
    Ok(Some(Tag::Options(options)))
}

fn parse_word(tag: &str) -> Result<Option<Tag>, Box<Diagnostic>> {
    let word = tag.to_lowercase();
    if let Some((_, role)) = ROLES.iter().find(|(name, _)| *name == word) {
        return Ok(Some(Tag::Role(role.clone())));
    }
    let meant = match word.split_once([' ', '=', ';']) {
        Some((key @ ("step" | "prev"), name)) => Some(format!("{key}:{}", name.trim())),
        _ => closest(&word, ROLES.iter().map(|(name, _)| *name)).map(String::from),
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
    let mended = name.replace(|c| !allowed(c), "_");
    let mended = if digit_first { format!("step_{mended}") } else { mended };
    let help = format!("use letters, digits and `_`, with no digit first, as in `{mended}`");
    let message = format!("the tag `{tag}` has no valid step name");
    Err(Diagnostic::error(Code::BadTag, message).help(help).into())
}

fn pair(text: &str) -> Option<(String, String)> {
    let (key, value) = text.split_once(':')?;
    names::is_key(key.trim()).then(|| (key.trim().into(), value.trim().into()))
}

fn resource(text: &str) -> Option<(String, String)> {
    let (name, amount) = pair(&text.to_lowercase()).zip(pair(text)).map(|(a, b)| (a.0, b.1))?;
    let is_whole = quantity::parse(&amount)?.fract() == 0.0;
    let is_fit = quantity::is_resource(&name) && (is_whole || !quantity::is_exclusive(&name));
    is_fit.then_some((name, amount))
}

fn secret(text: &str) -> Option<(String, SecretKey)> {
    let parts: Vec<&str> = text.split(':').map(str::trim).collect();
    let [secret, key, variable] = parts[..] else { return None };
    let made_of = |text: &str, more: &str| {
        !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || more.contains(c))
    };
    let valid = names::is_subdomain(secret)
        && made_of(key, "-_.")
        && made_of(variable, "_")
        && !variable.starts_with(|c: char| c.is_ascii_digit());
    valid.then(|| (variable.into(), SecretKey { secret: secret.into(), key: key.into() }))
}

fn switch(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "enabled" => Some(true),
        "disabled" => Some(false),
        _ => None,
    }
}
