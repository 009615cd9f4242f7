//! A model's card.

use std::collections::BTreeSet;

use kale_core::model::{Card, Layer, TensorType};

use crate::{Html, facts, format_number, html, table};

pub(super) fn card(card: &Card) -> Html {
    let about = [
        ("Version", card.version.clone()),
        ("Parameters", grouped(card.parameter_count)),
        ("Takes", tensors(&card.signature.inputs)),
        ("Gives", tensors(&card.signature.outputs)),
        ("Job", card.job.clone().unwrap_or_default()),
    ];
    let tags = card.tags.iter().map(|(name, value)| (name.as_str(), value.clone()));
    let about = about.into_iter().filter(|(_, value)| !value.is_empty()).chain(tags);

    let layer = |Layer { name, parameters, tensors }: &Layer| {
        let shapes: Vec<_> =
            tensors.iter().map(|(name, shape)| format!("{name} {shape:?}")).collect();
        [name, &shapes.join(", "), &grouped(*parameters)].map(|text| html!("{}", text)).into()
    };
    let names: BTreeSet<&str> =
        card.history.iter().flat_map(|it| it.keys()).map(|it| &**it).collect();
    let mut names = Vec::from_iter(names);
    names.sort_by_key(|&name| name != "epoch");
    let epochs = card.history.iter().map(|epoch| {
        let value =
            |&name: &&str| epoch.get(name).map(|&value| format_number(value)).unwrap_or_default();
        names.iter().map(value).map(|text| html!("{}", text)).collect()
    });
    html!(
        "<article class='model'><h3>{}</h3>{}{}{}</article>\n",
        card.name,
        facts(about),
        table(
            "layers",
            &["layer", "tensors", "parameters"],
            card.layers.iter().map(layer).collect()
        ),
        table("history", &names, epochs.collect())
    )
}

/// As in `f32 [batch, 1, 28, 28]`.
fn tensors(types: &[TensorType]) -> String {
    let one = |TensorType { dtype, shape }: &TensorType| {
        let sizes = shape.iter().map(|size| size.map_or("batch".into(), |size| size.to_string()));
        format!("{dtype} [{}]", sizes.collect::<Vec<_>>().join(", "))
    };
    types.iter().map(one).collect::<Vec<_>>().join(", ")
}

fn grouped(count: u64) -> String {
    match count / 1000 {
        0 => count.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), count % 1000),
    }
}
