//! The model card, and its encoding as safetensors metadata with one entry for each field.

use std::collections::{BTreeMap, HashMap, HashSet};

use candle_core::{Result, Tensor};
use candle_nn::VarMap;
use kale_core::model::{Card, Layer, Signature, TensorType};
use serde_json::Value;

use crate::{Figures, failure, variables};

const VERSION: u32 = 1;
const VERSION_KEY: &str = "kale_model";
/// These entries are plain text, and the others JSON.
const TEXTS: [&str; 2] = ["name", "version"];

pub(crate) fn signature<'a>(
    inputs: impl IntoIterator<Item = &'a Tensor>,
    outputs: &Tensor,
) -> Signature {
    let of = |tensor: &Tensor| {
        let shape =
            tensor.dims().iter().enumerate().map(|(axis, &size)| (axis > 0).then_some(size));
        TensorType { dtype: tensor.dtype().as_str().into(), shape: shape.collect() }
    };
    Signature { inputs: inputs.into_iter().map(of).collect(), outputs: vec![of(outputs)] }
}

/// Makes `known` cover the batches of `other` too, by leaving open the sizes in which they differ.
pub(crate) fn widen(known: &mut Option<Signature>, other: Option<Signature>) {
    let Some(other) = other else { return };
    let Some(known) = known else { return *known = Some(other) };
    let inputs = known.inputs.iter_mut().zip(other.inputs);
    for (own, other) in inputs.chain(known.outputs.iter_mut().zip(other.outputs)) {
        for (size, other) in own.shape.iter_mut().zip(other.shape) {
            *size = size.filter(|&size| Some(size) == other);
        }
    }
}

pub(crate) fn signature_to_json(signature: &Signature) -> String {
    serde_json::to_string(signature).expect("a signature is plain data")
}

pub(crate) fn signature_of_json(json: &str) -> Option<Signature> {
    serde_json::from_str(json).ok()
}

/// A card with the layers, the parameter count and the history.
pub(crate) fn describe(weights: &VarMap, history: &[Figures]) -> Card {
    let (mut layers, mut counted) = (BTreeMap::<String, Layer>::new(), HashSet::new());
    for (path, variable) in variables::sorted(weights) {
        let (name, tensor) = path.rsplit_once('.').unwrap_or(("", &path));
        let layer = layers.entry(name.into()).or_default();
        layer.name = name.into();
        layer.tensors.insert(tensor.into(), variable.dims().into());
        if !variables::is_statistic(&path) && counted.insert(variable.id()) {
            layer.parameters += variable.elem_count() as u64;
        }
    }
    let finite =
        |(name, value): (&String, &f64)| (name.clone(), value.is_finite().then_some(*value));
    Card {
        parameter_count: layers.values().map(|layer| layer.parameters).sum(),
        layers: layers.into_values().collect(),
        history: history.iter().map(|metrics| metrics.iter().map(finite).collect()).collect(),
        ..Card::default()
    }
}

pub(crate) fn to_metadata(card: &Card) -> HashMap<String, String> {
    let Ok(Value::Object(fields)) = serde_json::to_value(card) else {
        unreachable!("a card is a struct")
    };
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    let entries = fields.into_iter().map(|(key, value)| (key, text(value)));
    entries.chain([(VERSION_KEY.into(), VERSION.to_string())]).collect()
}

/// A file that kale-rs did not write has an empty card.
pub(crate) fn from_metadata(mut entries: HashMap<String, String>) -> Result<Card> {
    match entries.remove(VERSION_KEY) {
        None => return Ok(Card::default()),
        Some(version) if version == VERSION.to_string() => {}
        Some(version) => {
            return Err(failure(format!(
                "the model's card has format {version}, and this kale-rs reads format {VERSION}: upgrade kale-rs"
            )));
        }
    }
    let field = |(key, text): (String, String)| {
        let parsed = serde_json::from_str(&text).ok().filter(|_| !TEXTS.contains(&&*key));
        (key, parsed.unwrap_or(Value::String(text)))
    };
    serde_json::from_value(Value::Object(entries.into_iter().map(field).collect()))
        .map_err(|error| failure(format!("the model's card is damaged: {error}")))
}
