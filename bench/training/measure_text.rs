// kale-rs's side of the rows on text. `bench/training.py` puts `gpt.rs` and `timing.rs` before this
// file to make one notebook.

use candle_transformers::models::bert::BertModel;
use kale::optim::{Method, Optimizer};

fn random_tokens(shape: (usize, usize), vocabulary: usize) -> Result<Tensor> {
    Tensor::rand(0.0, vocabulary as f64, shape, &Device::Cpu)?.to_dtype(candle_core::DType::U32)
}

fn measure_gpt(sizes: Sizes, batch: usize, is_plain: bool, count: usize) -> Result<f64> {
    let weights = candle_nn::VarMap::new();
    let model = gpt(sizes, is_plain, nn::seeded_builder(&weights, 0, &Device::Cpu))?;
    let mut optimiser = Optimizer::new(&weights, Method::adam(), 1e-4)?;
    median(count, |_| {
        let [ids, targets] = [(); 2].map(|()| random_tokens((batch, sizes.context), sizes.vocabulary));
        let (scores, targets) = (model.forward(&ids?)?.flatten_to(1)?, targets?.flatten_all()?);
        optimiser.backward_step(&candle_nn::loss::cross_entropy(&scores, &targets)?)
    })
}

fn measure_bert(sizes: Sizes, batch: usize, count: usize) -> Result<f64> {
    let Sizes { layers, width, heads, context, vocabulary } = sizes;
    let config = candle_transformers::models::bert::Config {
        vocab_size: vocabulary,
        hidden_size: width,
        num_hidden_layers: layers,
        num_attention_heads: heads,
        intermediate_size: 4 * width,
        ..Default::default()
    };
    let weights = candle_nn::VarMap::new();
    let builder = nn::seeded_builder(&weights, 0, &Device::Cpu);
    let (head, bert) = (candle_nn::linear(width, 2, builder.pp("head"))?, BertModel::load(builder, &config)?);
    let mut optimiser = Optimizer::new(&weights, Method::adamw(0.01), 1e-5)?;
    let lengths = Tensor::from_iter((0..batch).map(|at| (context - at * context / batch / 2) as u32), &Device::Cpu)?;
    let mask = lengths.unsqueeze(1)?.broadcast_gt(&Tensor::arange(0, context as u32, &Device::Cpu)?)?;
    median(count, |_| {
        let (ids, labels) = (random_tokens((batch, context), vocabulary)?, random_tokens((batch, 1), 2)?);
        let scores = bert.forward(&ids, &ids.zeros_like()?, Some(&mask))?.get_on_dim(1, 0)?.apply(&head)?;
        optimiser.backward_step(&candle_nn::loss::cross_entropy(&scores, &labels.flatten_all()?)?)
    })
}

// %% tags=["pipeline-parameters"]
let task = "nothing";
// The layers, width, heads, context, vocabulary and batch size.
let shape = "1,8,1,8,8,1";
let count: usize = 1;

// %% tags=["step:measure"]
let numbers: Vec<usize> = shape.split(',').flat_map(str::parse).collect();
let [layers, width, heads, context, vocabulary, batch] = numbers[..].try_into()?;
let sizes = Sizes { layers, width, heads, context, vocabulary };
match task {
    "bert" => measurement("seconds", measure_bert(sizes, batch, count)?),
    _ => measurement("seconds", measure_gpt(sizes, batch, task == "plain", count)?),
}
measure_peak_memory();
