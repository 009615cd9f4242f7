// %% tags=["imports"]
:dep candle-core = "0.11"
:dep candle-nn = "0.11"
use candle_core::{Device, Tensor, Var};
struct Model { weight: Tensor }
// %% tags=["step:data"]
let target = Tensor::new(&[3f32], &Device::Cpu)?;
// %% tags=["step:model"]
let variable = Var::new(&[0f32], &Device::Cpu)?;
let model = Model { weight: variable.as_tensor().clone() };
// %% tags=["step:train"]
variable.set(&target)?;
// %% tags=["step:predict"]
println!("{:?}", model.weight.to_vec1::<f32>()?);
//= stdout = "[3.0]\n"
//= joined = [["model", "train", "predict"]]
