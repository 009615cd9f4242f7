// The one notebook of the behaviour suite. Its parameters choose what happens, so it is built once.

// %% tags=["pipeline-parameters"]
let count: i64 = 3;
let scale: f64 = 0.5;
let text = "plain";
let failures: u32 = 0;
let nap: u64 = 0;
let hang = false;

// %% tags=["step:load"]
let numbers: Vec<i64> = (1..=count).collect();
println!("{text}");
print!("{}", r#"{{x}} $(HOME) $$ "\n"#);

// %% tags=["step:left", "retry:1"]
// Only the store outlasts an attempt on every engine.
let tally = format!("{}/tally-{}", std::env::var("KALE_RUN_STORE")?, std::env::var("KALE_RUN_ID")?);
let attempt = std::fs::read(&tally).map_or(0, |marks| marks.len()) + 1;
std::fs::write(&tally, "|".repeat(attempt))?;
println!("attempt {attempt}");
assert!(attempt > failures as usize, "bad luck");
let sum: i64 = numbers.iter().sum();

// %% tags=["step:right"]
for tick in 0..nap * 10 {
    println!("tick {tick}");
    kale::log_curve("ticks", tick, 1.0);
    std::thread::sleep(std::time::Duration::from_millis(100));
}
let product: i64 = numbers.iter().product();
eprintln!("a warning");
println!("EVCXR_BEGIN_CONTENT text/html\n<b>{product}</b>\nEVCXR_END_CONTENT");
product

// %% tags=["step:report", "timeout:5"]
if hang {
    std::thread::sleep(std::time::Duration::from_secs(3600));
}
let score = (sum + product) as f64 * scale;

// %% tags=["pipeline-metrics"]
println!("{score}");
