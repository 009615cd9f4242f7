//! Merges two values of an option: a step's value with a default, or the values of joined steps.

use std::collections::BTreeMap;

use kale_plan::{SecretKey, quantity};

/// The merged value of joined steps, or a description of their conflict.
type Merged<T> = Result<T, String>;
type Map<V> = BTreeMap<String, V>;

/// The type of an option: one value, or one for each key.
pub(super) trait Setting {
    /// The value that one tag sets.
    type Entry;

    fn of(entry: Self::Entry) -> Self;

    fn over(&self, default: &Self) -> Self;
}

impl<T: Clone> Setting for Option<T> {
    type Entry = T;

    fn of(entry: T) -> Self {
        Some(entry)
    }

    fn over(&self, default: &Self) -> Self {
        self.as_ref().or(default.as_ref()).cloned()
    }
}

impl<V: Clone> Setting for Map<V> {
    type Entry = (String, V);

    fn of(entry: (String, V)) -> Self {
        [entry].into()
    }

    fn over(&self, default: &Self) -> Self {
        default.clone().into_iter().chain(self.clone()).collect()
    }
}

pub(super) fn first<T: Setting>(own: &T, theirs: &T) -> Merged<T> {
    Ok(own.over(theirs))
}

pub(super) fn largest<T: Copy + Ord>(own: &T, theirs: &T) -> Merged<T> {
    Ok(*own.max(theirs))
}

/// If either step has no bound, the process that runs both steps has none.
pub(super) fn sum(own: &Option<u64>, theirs: &Option<u64>) -> Merged<Option<u64>> {
    Ok(own.zip(*theirs).map(|(own, theirs)| own + theirs))
}

/// Enabled only if both steps enable the option, and disabled if either step disables it.
pub(super) fn unanimous(own: &Option<bool>, theirs: &Option<bool>) -> Merged<Option<bool>> {
    Ok(if own == theirs { *own } else { own.iter().chain(theirs).copied().find(|on| !on) })
}

/// Rejects two different values. `plural` is the noun for them in the error message.
pub(super) fn same(
    plural: &str,
) -> impl Fn(&Option<String>, &Option<String>) -> Merged<Option<String>> {
    move |own, theirs| match (own, theirs) {
        (Some(own), Some(theirs)) if own != theirs => {
            Err(format!("the {plural} `{own}` and `{theirs}`"))
        }
        _ => first(own, theirs),
    }
}

pub(super) fn all_secrets(own: &Map<SecretKey>, theirs: &Map<SecretKey>) -> Merged<Map<SecretKey>> {
    match own.keys().find(|&variable| theirs.get(variable).is_some_and(|it| *it != own[variable])) {
        Some(variable) => Err(format!("two secrets for `{variable}`")),
        None => first(own, theirs),
    }
}

pub(super) fn largest_amounts(own: &Map<String>, theirs: &Map<String>) -> Merged<Map<String>> {
    let mut largest = own.clone();
    for (resource, amount) in theirs {
        if quantity::parse(amount) > largest.get(resource).and_then(|it| quantity::parse(it)) {
            largest.insert(resource.clone(), amount.clone());
        }
    }
    Ok(largest)
}
