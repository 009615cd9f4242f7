//! The graph of steps, in a form that JupyterLab also shows in an untrusted notebook.
//!
//! There, JupyterLab removes `<svg>` from HTML and refuses `image/svg+xml`, but keeps an `<img>`.

use kale_page::html;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Value, json};

const IN_URL: &AsciiSet = &CONTROLS.add(b'%').add(b'#').add(b'?').add(b'<').add(b'>').add(b'"');

/// The display of the `svg` and the `text` that `kale-rs graph` has written.
pub fn graph(svg: &str, text: &str) -> Value {
    let image = html!(
        "<img alt='The steps' style='max-width: 100%' src='data:image/svg+xml,{}'>",
        utf8_percent_encode(svg, IN_URL)
    );
    json!({"text/html": image.into_string(), "image/svg+xml": svg, "text/plain": text})
}
