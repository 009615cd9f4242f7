// %% tags=["step:make"]
let words = vec!["a".to_string(), "b".to_string()];
let spare = String::from("c");
let view = &words[0];
println!("{view}");
// %% tags=["step:consume"]
let joined = words.into_iter().collect::<String>() + &{ spare };
// %% tags=["step:show"]
println!("{joined}");
//= stdout = "a\nabc\n"
//= separate = true
