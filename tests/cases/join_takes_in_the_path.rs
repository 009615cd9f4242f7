// %% tags=["step:open"]
let (sender, receiver) = std::sync::mpsc::channel::<i32>();
let seed = 2;
// %% tags=["step:middle"]
let doubled = seed * 2;
// %% tags=["step:aside"]
println!("{seed}");
// %% tags=["step:close"]
sender.send(doubled)?;
let got = receiver.recv()?;
// %% tags=["step:show"]
println!("{got}");
//= stdout = "2\n4\n"
//= joined = [["open", "middle", "close"]]
//= says = ["`sender`, of the type `Sender<i32>`", "also runs `middle`"]
