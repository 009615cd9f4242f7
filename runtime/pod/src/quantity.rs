//! Kubernetes quantities, such as `500m` and `2Gi`.

use std::collections::BTreeMap;

/// The amount that `text` stands for, or `None` if it is no quantity.
pub fn parse(text: &str) -> Option<f64> {
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let power = |units: &[&str]| units.iter().zip(1..).find(|(u, _)| **u == unit).map(|(_, p)| p);
    let factor = match unit {
        "" => 1.0,
        "m" => 1e-3,
        _ => (power(&["k", "M", "G", "T", "P", "E"]).map(|power| 1000f64.powi(power)))
            .or(power(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]).map(|power| 1024f64.powi(power)))
            .or_else(|| Some(10f64.powi(unit.strip_prefix(['e', 'E'])?.parse().ok()?)))?,
    };
    Some(number.parse::<f64>().ok()? * factor).filter(|amount| amount.is_finite())
}

/// Whether a pod can ask for `resource`. A device has its maker's domain, as in `nvidia.com/gpu`.
pub fn is_resource(resource: &str) -> bool {
    let is_fit = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    match resource.split_once('/') {
        Some((maker, name)) => {
            [maker, name].iter().all(|it| !it.is_empty() && it.chars().all(is_fit))
        }
        None => {
            matches!(resource, "cpu" | "memory" | "ephemeral-storage")
                || resource.starts_with("hugepages-")
        }
    }
}

/// Whether `resource` comes only whole and cannot be shared, so that a request needs its limit.
pub fn is_exclusive(resource: &str) -> bool {
    resource.contains('/') || resource.starts_with("hugepages-")
}

/// Whether a pod with these amounts gets any of NVIDIA's GPUs.
pub fn has_gpus(limits: &BTreeMap<String, String>, requests: &BTreeMap<String, String>) -> bool {
    let mut counts =
        [limits, requests].into_iter().filter_map(|it| it.get(kale_core::gpu::RESOURCE));
    counts.any(|count| parse(count).is_some_and(|count| count > 0.0))
}
