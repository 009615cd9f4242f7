// %% tags=["step:first"]
use std::{cell::RefCell, rc::Rc};
trait Greet { fn greet(&self) -> &'static str { "trait" } }
struct Host;
impl Greet for Host {}
let shared = Rc::new(RefCell::new(1));
*shared.borrow_mut() += 1;
println!("{} {} {}", Host.greet(), shared.borrow(), vec![1].first().is_some());
// %% tags=["step:second"]
use std::borrow::BorrowMut;
impl Host { fn greet(&self) -> &'static str { "own" } }
trait First { fn first(&self) -> Option<u8> { None } }
impl<T> First for Vec<T> {}
println!("{} {}", Host.greet(), vec![1].first().is_some());
//= stdout = "trait 2 true\nown false\n"
