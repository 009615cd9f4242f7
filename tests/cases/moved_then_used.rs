// %% tags=["step:make"]
let words = vec![1];
// %% tags=["step:consume"]
let other = words;
// %% tags=["step:show"]
println!("{words:?}");
//= fails = ["`words` is used after it was moved", "cell 3:1:12", "clone"]
