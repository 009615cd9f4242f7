// %% tags=["step:make"]
let count = std::cell::Cell::new(0);
let log = std::sync::Mutex::new(Vec::<u8>::new());
// %% tags=["step:first"]
count.set(count.get() + 1);
log.lock().unwrap().push(1);
// %% tags=["step:second"]
count.set(count.get() * 10);
// %% tags=["step:show"]
println!("{} {:?}", count.get(), log.lock().unwrap());
//= stdout = "10 [1]\n"
//= separate = true
//= ordered = [["first", "second"], ["second", "show"]]
