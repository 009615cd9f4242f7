// %% tags=["step:make"]
struct Loud(&'static str);
impl Drop for Loud {
    fn drop(&mut self) { println!("drop {}", self.0) }
}
let kept = Loud("kept");
let replaced = Loud("replaced");
let moved = Loud("moved");
let early = Loud("early");
drop(early);
// %% tags=["step:between"]
drop(moved);
println!("between");
// %% tags=["step:rebind"]
let (replaced, moved, early) = (1, 2, 3);
// %% tags=["step:show"]
println!("{}", replaced + moved + early);
//= stdout = "drop early\ndrop moved\nbetween\ndrop replaced\n6\ndrop kept\n"
