// %% tags=["imports"]
:dep ndarray = "0.17"
:dep serde_json = "1"
:dep chrono = "0.4"
use chrono::{DateTime, TimeDelta};
use ndarray::prelude::*;
// %% tags=["step:make"]
let plain = array![[1.0, 4.0], [9.0, 16.0]];
let turned = plain.clone().reversed_axes();
let gaps = Array::from_iter(0..12).into_shape_with_order((3, 4))?.slice_move(s![..;-1, ..;2]).into_dyn();
let json = serde_json::json!({"a": [0.1 + 0.2, 1, u64::MAX, null, -0.0]});
let when = DateTime::parse_from_rfc3339("2016-12-31T23:59:60.5+01:00")?;
let span = TimeDelta::nanoseconds(-1_500_000_001);
let before = format!("{turned:?} {gaps:?} {json} {when:?} {span:?}");
// %% tags=["step:show"]
println!("{}", before == format!("{turned:?} {gaps:?} {json} {when:?} {span:?}"));
println!("{}", plain[[1, 0]].sqrt());
//= stdout = "true\n3\n"
//= separate = true
