// %% tags=["imports"]
:dep polars = { version = "0.55", default-features = false, features = ["csv", "fmt_no_tty"] }
use polars::prelude::*;
fn describe(frame: &DataFrame) -> String {
    let columns = frame.columns().iter().map(Column::as_materialized_series);
    let each = columns.map(|it| format!("{it:?} {:?} {:?}", it.chunk_lengths().collect::<Vec<_>>(), it.is_sorted_flag()));
    format!("{} {:?}", frame.height(), each.collect::<Vec<_>>())
}
// %% tags=["step:make"]
let mut frame = df!("name" => [Some("b"), None, Some("a")], "score" => [0.1 + 0.2, f64::NAN, -0.0])?;
let kind = frame.column("name")?.cast(&DataType::from_categories(Categories::global()))?;
frame.with_column(kind.with_name("kind".into()))?;
frame.with_column(Column::new_scalar("same".into(), 7.into(), 3))?;
let frames = vec![frame.vstack(&frame)?, frame.sort(["name"], Default::default())?, frame.clear(), DataFrame::empty()];
let series = Series::new("n".into(), [1i64, 2]);
let before: Vec<String> = frames.iter().map(describe).collect();
// %% tags=["step:show"]
assert_eq!(before, frames.iter().map(describe).collect::<Vec<_>>());
println!("{:?}", frames[1].column("kind")?.cat32()?.physical().to_vec());
println!("{} {}", series.name(), series.sum::<i64>()?);
//= stdout = "[None, Some(1), Some(0)]\nn 3\n"
//= separate = true
//= heavy = true
