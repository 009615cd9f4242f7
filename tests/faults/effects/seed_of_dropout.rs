// One step seeds dropout, and another draws from that sequence.

// %% tags=["step:a"]
kale::nn::seed_dropout(42, 0, 0);

// %% tags=["step:b"]
println!("{}", kale::nn::dropout_state()[0]);
