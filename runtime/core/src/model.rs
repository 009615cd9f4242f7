//! The card that describes a trained model: in its safetensors file, in the run's record and in
//! Kubeflow's metadata.

use std::collections::BTreeMap;

use kale_plan::Output;
use serde::{Deserialize, Serialize};

use crate::task::control::{self, Message};

/// The media type of a [`Card`] in JSON.
pub const MIME: &str = "application/vnd.kale.model+json";

/// The description of a trained model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    /// The model's name.
    pub name: String,
    /// The model's version, as free text from the user.
    pub version: String,
    /// Other user-defined metadata.
    pub tags: BTreeMap<String, String>,
    /// The model's input and output types.
    pub signature: Signature,
    /// The layers that have weights.
    pub layers: Vec<Layer>,
    /// The number of trained parameters.
    pub parameter_count: u64,
    /// Each epoch's metrics by name. `None` stands for NaN or an infinity.
    pub history: Vec<BTreeMap<String, Option<f64>>>,
    /// The job that trained the model.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// The key of the model's safetensors file in the run's store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<String>,
}

/// The types of a model's input and output tensors.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// The input types.
    pub inputs: Vec<TensorType>,
    /// The output types.
    pub outputs: Vec<TensorType>,
}

/// The type of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorType {
    /// The element type, such as `f32`.
    pub dtype: String,
    /// The dimensions. `None` is the batch dimension, or a size that differs between batches.
    pub shape: Vec<Option<usize>>,
}

/// The weights whose names share a prefix.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    /// The shared prefix.
    pub name: String,
    /// The number of trained parameters in the layer.
    pub parameters: u64,
    /// The shape of each tensor by name, such as `weight` and `bias`.
    pub tensors: BTreeMap<String, Vec<usize>>,
}

impl Card {
    /// Puts the card among the outputs of the running step. Outside a step this does nothing.
    #[doc(hidden)]
    pub fn show(&self) {
        let data = serde_json::to_string(self).expect("a card is plain data");
        control::send(&Message::Display { mime: MIME.into(), data });
    }
}

/// The cards among `outputs`. A model that several steps have shown counts once.
pub fn shown_in<'a>(outputs: impl IntoIterator<Item = &'a Output>) -> Vec<Card> {
    let shown = outputs.into_iter().filter(|output| output.mime == MIME);
    let mut cards = Vec::new();
    for card in shown.flat_map(|output| serde_json::from_str(&output.data)) {
        if !cards.contains(&card) {
            cards.push(card);
        }
    }
    cards
}
