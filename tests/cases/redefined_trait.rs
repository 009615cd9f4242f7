// %% tags=["step:first"]
trait Speak { fn speak(&self) -> &'static str { "old" } }
struct Dog;
impl Speak for Dog {}
fn bark() -> &'static str { Dog.speak() }
println!("{}", bark());
// %% tags=["step:second"]
trait Speak { fn speak(&self) -> &'static str { "new" } }
println!("{} {}", bark(), Dog.speak());
//= stdout = "old\nnew new\n"
