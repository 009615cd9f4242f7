// %% tags=["step:make"]
#[derive(Debug)]
struct Pair { left: i32, right: Vec<i32> }
let (mut a, mut b, mut c) = (1, Some(2), [0; 2]);
let mut pair = Pair { left: 0, right: vec![] };
let mut text = String::new();
// %% tags=["step:swap"]
(a, c[0]) = (c[0], a);
// %% tags=["step:pattern"]
if let Some(ref mut inner) = b { *inner += 1 }
// %% tags=["step:field"]
pair.right.push(std::mem::replace(&mut pair.left, 7));
// %% tags=["step:closure"]
let mut add = |n| a += n;
add(5);
// %% tags=["step:written"]
use std::fmt::Write;
write!(text, "{a}")?;
// %% tags=["step:show"]
println!("{a} {b:?} {c:?} {pair:?} {text}");
//= stdout = "5 Some(3) [1, 0] Pair { left: 7, right: [0] } 5\n"
//= separate = true
//= independent = [["swap", "pattern"], ["field", "closure"]]
