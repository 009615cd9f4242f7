//! Kubernetes quantities, such as `500m` and `2Gi`.

use std::collections::BTreeMap;

/// The amount that `text` stands for, or `None` if `text` is not a valid quantity.
pub fn parse(text: &str) -> Option<f64> {
    let digits = text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let power = |units: &[&str]| units.iter().zip(1..).find(|(u, _)| **u == unit).map(|(_, p)| p);
    if let Some(power) = power(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        return Some(parse(number)? * 1024f64.powi(power));
    }
    let exponent = match (unit, power(&["k", "M", "G", "T", "P", "E"])) {
        ("", _) => 0,
        ("m", _) => -3,
        (_, Some(power)) => 3 * power,
        (_, None) => unit.strip_prefix(['e', 'E'])?.parse().ok()?,
    };
    // Multiplying would round twice, and make `700m` greater than `0.7`.
    format!("{number}e{exponent}").parse().ok().filter(|amount: &f64| amount.is_finite())
}

/// Whether a pod can request `resource`. A device has its vendor's domain, as in `nvidia.com/gpu`.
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

/// Whether `resource` is indivisible and cannot be shared, so that a request needs a limit too.
pub fn is_exclusive(resource: &str) -> bool {
    resource.contains('/') || resource.starts_with("hugepages-")
}

/// Whether a pod with these amounts gets any of NVIDIA's GPUs.
pub fn has_gpus(limits: &BTreeMap<String, String>, requests: &BTreeMap<String, String>) -> bool {
    let mut counts = [limits, requests].into_iter().filter_map(|it| it.get(crate::gpu::RESOURCE));
    counts.any(|count| parse(count).is_some_and(|count| count > 0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_amount_is_the_same_in_every_unit() {
        for millis in 0..10_000 {
            let cores = format!("{}.{:03}", millis / 1000, millis % 1000);
            assert_eq!(parse(&format!("{millis}m")), parse(&cores), "{cores}");
            assert_eq!(parse(&format!("{millis}M")), parse(&format!("{cores}G")), "{cores}");
        }
        let amounts = ["1.5Ki", "2e3", "1E", ".5"].map(parse);
        assert_eq!(amounts, [1536.0, 2000.0, 1e18, 0.5].map(Some));
    }

    #[test]
    fn what_kubernetes_refuses_is_no_amount() {
        for text in ["", "Gi", ".", "1.2.3", "1K", "1GB", "1 Gi", "1e", "1e1.5"] {
            assert_eq!(parse(text), None, "{text}");
        }
    }
}
