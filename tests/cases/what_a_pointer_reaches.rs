// %% tags=["step:make"]
let mut numbers = vec![1];
let pointer = numbers.as_mut_ptr();
let shared = std::rc::Rc::new(4.0);
let lock: &'static std::sync::Mutex<u8> = Box::leak(Box::default());
let guard = lock.lock().unwrap();
let started = std::time::Instant::now();
// %% tags=["step:write"]
unsafe { *pointer = 2 };
let guard = ();
// %% tags=["step:show"]
println!("{numbers:?} {} {}", shared.sqrt(), lock.try_lock().is_ok());
// %% tags=["step:apart"]
let started = std::time::Instant::now();
//= stdout = "[2] 2 true\n"
//= joined = [["make", "write", "show"]]
