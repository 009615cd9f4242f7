//! The card that describes a trained model: in its safetensors file, in the run's record and in
//! Kubeflow's metadata.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::task::Output;
use crate::task::control::{self, Message};

/// The media type of a [`Card`] in JSON.
pub const MIME: &str = "application/vnd.kale.model+json";

/// What a trained model is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Card {
    /// Its name.
    pub name: String,
    /// Its version, in the user's words.
    pub version: String,
    /// Whatever else the user has said of it.
    pub tags: BTreeMap<String, String>,
    /// What it takes and gives.
    pub signature: Signature,
    /// The layers that have weights.
    pub layers: Vec<Layer>,
    /// How many numbers were trained.
    pub parameter_count: u64,
    /// Each epoch's figures by name. `None` stands for NaN or an infinity.
    pub history: Vec<BTreeMap<String, Option<f64>>>,
    /// The job that trained it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// The key of its safetensors file in the run's store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weights: Option<String>,
}

/// The tensors that a model takes and gives.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Signature {
    /// What it takes.
    pub inputs: Vec<TensorType>,
    /// What it gives.
    pub outputs: Vec<TensorType>,
}

/// The type of a tensor.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TensorType {
    /// The type of its elements, such as `f32`.
    pub dtype: String,
    /// Its dimensions. `None` is that of the batch.
    pub shape: Vec<Option<usize>>,
}

/// The weights that share a prefix.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layer {
    /// That prefix.
    pub name: String,
    /// How many of its numbers were trained.
    pub parameters: u64,
    /// The shape of each of its tensors, such as `weight` and `bias`.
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
