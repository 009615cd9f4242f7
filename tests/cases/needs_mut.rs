// %% tags=["step:make"]
let fixed = vec![1];
// %% tags=["step:change"]
fixed.push(2);
//= fails = ["E0596", "cell 2:1:1", "let mut fixed"]
