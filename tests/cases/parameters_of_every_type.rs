// %% tags=["pipeline-parameters"]
let mut count: u64 = 1;
let rate = -1e-3f32;
let name = String::from("a");
let (verbose, letter) = (false, 'x');
// %% tags=["pipeline-parameters"]
let flag = false;
let unused = 5;
// %% tags=["step:bump"]
count += 1;
// %% tags=["step:show"]
let total = count as f32 * rate;
println!("{count} {rate} {name} {flag} {verbose} {letter}");
// %% tags=["pipeline-metrics"]
let label = "total";
println!("{label} {total} {flag}");
//= args = ["-p", "count=9", "-p", "rate=-0.5", "-p", "name=b c", "-p", "flag=true"]
//= stdout = "10 -0.5 b c true false x\ntotal -5 true\n"
//= metrics = { total = -5.0, flag = 1.0 }
//= says = ["a run cannot set this", "`label` is no metric"]
