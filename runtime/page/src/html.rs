//! Markup into which text can get only by being escaped.

use std::fmt::Display;

/// A piece of HTML, made by [`html!`](crate::html).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Html(String);

impl Html {
    /// Takes `markup` as it is. All text in it must have been escaped.
    pub fn trusted(markup: impl Into<String>) -> Html {
        Html(markup.into())
    }

    /// Whether there is nothing in it.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The markup.
    pub fn into_string(self) -> String {
        self.0
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Html {
        Html(parts.into_iter().map(|part| part.0).collect())
    }
}

/// What can stand in markup. `Html` is not `Display`, so it is the only type that is not escaped.
pub trait Content {
    /// It as markup, fit for an element or a quoted attribute.
    fn markup(&self) -> impl Display;
}

impl Content for Html {
    fn markup(&self) -> impl Display {
        &self.0
    }
}

impl<T: Display> Content for T {
    fn markup(&self) -> impl Display {
        escape(&self.to_string())
    }
}

/// `text`, fit for the content of an element or for an attribute in quotes.
pub fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('"', "&quot;").replace('\'', "&#39;")
}

/// Like `format!` with only `{}`: it escapes each argument that is no [`Html`](crate::Html).
#[macro_export]
macro_rules! html {
    ($template:literal $(, $argument:expr)* $(,)?) => {
        // Through `concat!`, a template cannot capture a variable, which would not be escaped.
        $crate::Html::trusted(format!(
            concat!($template) $(, $crate::Content::markup(&$argument))*
        ))
    };
}
