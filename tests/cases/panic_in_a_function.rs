// %% tags=["functions"]
fn pick(items: &[u8], at: usize) -> u8 {
    items[at]
}
// %% tags=["step:use_it"]
println!("before");
pick(&[1], "2".parse()?);
//= stdout = "before\n"
//= fails = ["index out of bounds", "cell 1:2:5"]
