// %% tags=["imports"]
:dep polars = { version = "0.52", default-features = false, features = ["dtype-categorical"] }
use polars::prelude::*;
// %% tags=["step:make"]
let frame = df!("name" => [Some("a"), None], "score" => [0.1 + 0.2, f64::NAN])?;
let series = Series::new("n".into(), [1i64, 2]);
let before = format!("{:?} {:?} {:?}", frame.schema(), frame.get(0), frame.get(1));
// %% tags=["step:show"]
println!("{}", before == format!("{:?} {:?} {:?}", frame.schema(), frame.get(0), frame.get(1)));
println!("{} {}", series.name(), series.sum::<i64>()?);
//= stdout = "true\nn 3\n"
//= separate = true
//= heavy = true
