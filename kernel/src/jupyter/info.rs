//! The reply to `kernel_info_request`.

use serde_json::{Value, json};

pub fn kernel_info() -> Value {
    let version = env!("CARGO_PKG_VERSION");
    json!({
        "status": "ok",
        "protocol_version": "5.3",
        "implementation": "kale-rs",
        "implementation_version": version,
        "language_info": {
            "name": "rust",
            "version": "2024",
            "mimetype": "text/rust",
            "file_extension": ".rs",
            "pygments_lexer": "rust",
            "codemirror_mode": "rust",
        },
        "banner": format!("kale-rs {version}: Rust, with kale::… built in. Try :help and :kale help."),
        "help_links": [{"text": "Rust's standard library", "url": "https://doc.rust-lang.org/std/"}],
    })
}
