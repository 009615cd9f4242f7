// %% tags=["step:make"]
let count: u8 = "three";
let fixed = 1;
// %% tags=["step:change"]
fn half(x: f32) -> f32 { x / 2 }
let n = Some(3)?;
//= fails = ["E0308", "cell 1:1:17", "E0277", "cell 2:1:28", "cell 2:2:16"]
