// %% tags=["step:make"]
struct Model(i32);
let model = Model(1);
// %% tags=["step:redefine"]
struct Model(f32);
// %% tags=["step:show"]
println!("{}", model.0);
//= fails = ["`model` has an old `Model`", "cell 2 defines anew"]
