// %% tags=["functions"]
#[derive(Debug)]
enum Expr { Number(f64), Sum(Vec<Term>), Not(Box<Self>) }
#[derive(Debug)]
struct Term { sign: i8, expr: Expr }
type Link<T> = Option<Box<Node<T>>>;
#[derive(Debug)]
struct Node<T> where T: Copy { value: T, next: Link<T> }
#[derive(Debug)]
struct Named<'a, const N: usize>(&'a str, [u8; N]);
#[derive(Debug)]
struct Unit;
enum Never {}
struct Cyclic { parent: std::rc::Weak<std::cell::RefCell<Cyclic>> }
struct Result;
// %% tags=["step:make"]
let tree = Expr::Sum(vec![Term { sign: -1, expr: Expr::Not(Box::new(Expr::Number(0.5))) }]);
let list = Node { value: 'a', next: Some(Box::new(Node { value: 'b', next: None })) };
let (named, unit) = (Named("n", [1]), Unit);
// %% tags=["step:show"]
println!("{tree:?} {list:?} {named:?} {unit:?}");
//= stdout = """Sum([Term { sign: -1, expr: Not(Number(0.5)) }]) \
//=   Node { value: 'a', next: Some(Node { value: 'b', next: None }) } Named("n", [1]) Unit\n"""
//= separate = true
