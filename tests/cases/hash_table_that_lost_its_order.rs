// %% tags=["step:fill"]
let mut numbers: std::collections::HashSet<u32> = (0..1792).collect();
numbers.retain(|number| number % 4 != 0);
// %% tags=["step:show"]
println!("{}", numbers.len());
//= stdout = "1344\n"
//= separate = true
//= says = ["lists its entries in another order", "use a `BTreeMap` or `BTreeSet`"]
