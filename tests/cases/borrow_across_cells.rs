// %% tags=["step:make"]
let words = vec![1];
let first = &words[0];
// %% tags=["step:show"]
println!("{first}");
//= fails = ["`first` cannot outlive its cell", "cell 2"]
