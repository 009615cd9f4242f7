use crate::stored::to_bytes;
use candle_core::Module;
use candle_core::{Device, Tensor};

use super::*;

struct Unstorable;

fn model(builder: VarBuilder) -> Result<impl Module> {
    candle_nn::linear(1, 1, builder)
}
fn wide_model(builder: VarBuilder, width: usize) -> std::result::Result<candle_nn::Linear, String> {
    candle_nn::linear(1, width, builder).map_err(|error| error.to_string())
}
fn data() -> Result<(Tensor, Tensor)> {
    scaled_data((Tensor::new(&[1f32], &Device::Cpu)?, 1.0))
}
fn scaled_data((inputs, scale): (Tensor, f64)) -> Result<(Tensor, Tensor)> {
    Ok(((&inputs * scale)?, inputs))
}
fn work(worker: &mut Worker) -> Result<usize> {
    Ok(worker.rank())
}
fn named_work(_: &mut Worker, name: String) -> Result<String> {
    Ok(name)
}
fn loss(outputs: &Tensor, targets: &Tensor) -> Result<Tensor> {
    outputs - targets
}
fn metric(_: &Tensor, _: &Tensor) -> std::result::Result<f32, String> {
    Ok(1.0)
}
fn schedule(epochs: f64) -> f64 {
    epochs
}

// Each of these functions almost fits a role, and must still compile.
fn not_a_module(_: VarBuilder) -> Result<u32> {
    Ok(0)
}
fn unstorable_argument(_: Unstorable) -> Result<(Tensor, Tensor)> {
    data()
}
fn borrowed_argument(_: &mut u8) -> Result<(Tensor, Tensor)> {
    data()
}
fn unstorable_result(_: &mut Worker) -> Result<Unstorable> {
    Ok(Unstorable)
}
fn unprintable_error() -> std::result::Result<(Tensor, Tensor), Unstorable> {
    Err(Unstorable)
}
fn unrelated(text: &str) -> &str {
    text
}

macro_rules! roles_of {
    ($($function:ident),*) => {[$({
        let mut table = Functions::default();
        crate::__function!(&mut table, "f", $function);
        [table.role::<CreateModel>("f").is_some(), table.role::<LoadData>("f").is_some(), table.role::<Work>("f").is_some(), table.role::<Score>("f").is_some(), table.role::<Rate>("f").is_some()]
    }),*]};
}

#[test]
fn a_function_is_filed_under_the_roles_that_it_fits() {
    assert_eq!(roles_of!(model, wide_model), [[true, false, false, false, false]; 2]);
    assert_eq!(roles_of!(data, scaled_data), [[false, true, false, false, false]; 2]);
    assert_eq!(roles_of!(work, named_work), [[false, false, true, false, false]; 2]);
    assert_eq!(roles_of!(loss, metric), [[false, false, false, true, false]; 2]);
    assert_eq!(roles_of!(schedule), [[false, false, false, false, true]]);
    assert_eq!(
        roles_of!(
            not_a_module,
            unstorable_argument,
            borrowed_argument,
            unstorable_result,
            unprintable_error,
            unrelated
        ),
        [[false; 5]; 6]
    );
}

#[test]
fn an_argument_arrives_with_its_tensors() -> Result<()> {
    let stored = to_bytes(&(Tensor::new(&[3f32], &Device::Cpu)?, 2.0))?;
    assert_eq!(
        DataFn::erase(scaled_data)(&mut &stored[..])?.batch(&[0])?.0.to_vec1::<f32>()?,
        [6.0]
    );
    Ok(())
}
