// Folds load one file of weights, and each saves its own. Another type's `save` is left as it is.

// %% tags=["imports"]
// :dep candle-core = "0.11"
// :dep candle-nn = "0.11"
use candle_core::{DType, Device, Tensor};
use candle_nn::{Init, VarBuilder, VarMap};

// %% tags=["step:base"]
let tensors = std::collections::HashMap::from([("w", Tensor::new(&[2f32], &Device::Cpu)?)]);
candle_core::safetensors::save(&tensors, "base.safetensors")?;
struct Own(VarMap);
impl std::ops::Deref for Own { type Target = VarMap; fn deref(&self) -> &VarMap { &self.0 } }
impl Own { fn save(&self, name: &str) { println!("{name}") } }
let own = Own(VarMap::new());
own.save("own");

// %% tags=["step:fold0"]
let fold = 0;
let weights = VarMap::new();
let base = candle_core::safetensors::load("base.safetensors", &Device::Cpu)?;
weights.get(1, "w", Init::Const(1.0), DType::F32, &Device::Cpu)?;
weights.save(format!("fold_{fold}.safetensors"))?;

// %% tags=["step:fold1"]
let fold = 1;
let weights = VarMap::new();
let base = candle_core::safetensors::load("base.safetensors", &Device::Cpu)?;
weights.get(1, "w", Init::Const(1.0), DType::F32, &Device::Cpu)?;
weights.save(format!("fold_{fold}.safetensors"))?;

// %% tags=["step:load0"]
let mut weights = VarMap::new();
weights.load("base.safetensors")?;
let base = unsafe { VarBuilder::from_mmaped_safetensors(&["fold_0.safetensors"], DType::F32, &Device::Cpu)? };
println!("{}", base.get(1, "w")?.to_vec1::<f32>()?[0]);

// %% tags=["step:load1"]
let mut weights = VarMap::new();
weights.load("base.safetensors")?;
let base = unsafe { VarBuilder::from_mmaped_safetensors(&["fold_1.safetensors"], DType::F32, &Device::Cpu)? };
println!("{}", base.get(1, "w")?.to_vec1::<f32>()?[0]);
