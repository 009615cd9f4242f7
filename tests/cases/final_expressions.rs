// %% tags=["step:plain"]
let x = 21;
x * 2
// %% tags=["step:rich"]
struct Table;
impl Table {
    fn evcxr_display(&self) { println!("EVCXR_BEGIN_CONTENT text/html\n<table></table>\nEVCXR_END_CONTENT") }
}
Table
// %% tags=["step:borrowed"]
let text = String::from("kept");
text
// %% tags=["step:show"]
println!("{text}");
//= stdout = "kept\n"
//= says = ["42"]
