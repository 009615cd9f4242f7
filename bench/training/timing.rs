// Each measurement is printed as `measurement NAME VALUE`.

use std::time::Instant;

fn measurement(name: &str, value: f64) {
    println!("measurement {name} {value}");
}

/// The median seconds of `count` calls, after three that warm up.
fn median(count: usize, mut call: impl FnMut(usize) -> Result<()>) -> Result<f64> {
    let mut seconds = Vec::new();
    for number in 0..count + 3 {
        let start = Instant::now();
        call(number)?;
        seconds.extend((number >= 3).then(|| start.elapsed().as_secs_f64()));
    }
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[count / 2])
}

fn measure_peak_memory() {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.split_whitespace().skip_while(|word| *word != "VmHWM:").nth(1);
    measurement("kibibytes", peak.and_then(|text| text.parse().ok()).unwrap_or(f64::NAN));
}
