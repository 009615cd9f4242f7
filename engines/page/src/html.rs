//! HTML construction that always escapes text.

use std::fmt::Display;

/// A piece of HTML, made by [`html!`](crate::html).
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Html(String);

impl Html {
    /// Takes `markup` as it is. All text in it must have been escaped.
    pub fn trusted(markup: impl Into<String>) -> Html {
        Html(markup.into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn into_string(self) -> String {
        self.0
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Html {
        Html(parts.into_iter().map(|part| part.0).collect())
    }
}

/// A value that can be inserted into markup. Only `Html`, which is not `Display`, is not escaped.
pub trait Content {
    /// The value as markup, safe in an element or a quoted attribute.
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

/// Escapes `text` for the content of an element or for a quoted attribute.
pub fn escape(text: &str) -> String {
    let text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    text.replace('"', "&quot;").replace('\'', "&#39;")
}

/// Like `format!` with only `{}`, but escapes each argument that is not [`Html`](crate::Html).
#[macro_export]
macro_rules! html {
    ($template:literal $(, $argument:expr)* $(,)?) => {
        // `concat!` stops the template from capturing a variable, which would not be escaped.
        $crate::Html::trusted(format!(
            concat!($template) $(, $crate::Content::markup(&$argument))*
        ))
    };
}
