// %% tags=["imports"]
:dep helper = { path = "helper" }
:opt 1
// %% tags=["step:call"]
println!("{} {}", helper::answer(), other::answer());
//= stdout = "42 42\n"
//= says = ["`:opt` is ignored"]
