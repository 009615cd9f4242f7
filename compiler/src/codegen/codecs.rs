//! The crates whose types can be stored.

pub(crate) struct Codec {
    pub package: &'static str,
    /// The runtime's macro that implements `Store` for the crate's types.
    pub store: &'static str,
    /// The macro that lets the crate's types pass to and from Python.
    pub portable: Option<&'static str>,
    /// The features of the crate that the macro needs.
    pub features: &'static [&'static str],
}

pub(crate) const CODECS: &[Codec] = &[
    Codec {
        package: "candle-core",
        store: "store_candle",
        portable: Some("portable_candle"),
        features: &[],
    },
    Codec { package: "chrono", store: "store_chrono", portable: None, features: &[] },
    Codec {
        package: "ndarray",
        store: "store_ndarray",
        portable: Some("portable_ndarray"),
        features: &[],
    },
    Codec {
        package: "polars",
        store: "store_polars",
        portable: Some("portable_polars"),
        features: &["ipc", "dtype-categorical"],
    },
    Codec { package: "serde_json", store: "store_serde_json", portable: None, features: &[] },
];
