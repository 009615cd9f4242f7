// %% tags=["step:first"]
let n = async { 1 }.await;
// %% tags=["step:second"]
let task = tokio::spawn(async move { n + 1 });
// %% tags=["step:third"]
println!("{}", task.await?);
//= stdout = "2\n"
