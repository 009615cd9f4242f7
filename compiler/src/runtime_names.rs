//! The names in the `kale` crate that the compiler acts on.

/// The functions that start a job.
pub(crate) const JOB_STARTERS: &[&str] = &["distribute", "distribute_fn", "image_job"];

/// The functions of `kale::datasets`.
pub(crate) const DATASETS: &[&str] = &["fashion_mnist", "mnist"];

/// The names that `kale` exports without the feature `train`, which builds candle.
pub(crate) const WITHOUT_CANDLE: &[&str] = &[
    "Curve",
    "Directory",
    "Frame",
    "Point",
    "Progress",
    "Store",
    "earlier_output",
    "log_curve",
    "pipeline",
    "save_tensorboard",
    "step",
    "store_with_serde",
];
