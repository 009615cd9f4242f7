// The notebook of the tests of earlier results. `stamp` tells one execution of a step from another.

// %% tags=["pipeline-parameters"]
let scale: i64 = 2;
let offset: i64 = 0;
let fail = false;
let source = "data.txt";
let earlier = "";

// %% tags=["functions"]
fn stamp() {
    print!("{:?}", std::time::SystemTime::now());
}

fn weigh(number: i64, scale: i64) -> i64 {
    number * scale
}

// %% tags=["step:load"]
let number: i64 = std::fs::read_to_string(source)?.trim().parse()?;
std::fs::write("loaded.txt", number.to_string())?;
stamp();

// %% tags=["step:train"]
assert!(scale != 13, "unlucky");
let weights = vec![weigh(number, scale)];
stamp();

// %% tags=["step:report"]
assert!(!fail, "asked to fail");
let before: Vec<i64> = match earlier {
    "" => vec![0],
    run => kale::earlier_output(run, "weights")?,
};
let loaded: i64 = std::fs::read_to_string("loaded.txt")?.parse()?;
let score = weights[0] + loaded + offset + before[0];

// %% tags=["pipeline-metrics"]
println!("{score}");
