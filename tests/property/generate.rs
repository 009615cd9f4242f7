//! Random notebooks that are also valid as one plain program.

/// What every notebook starts with.
pub const PRELUDE: &str = r#"
use std::{cell::{Cell, RefCell}, collections::BTreeMap, rc::Rc};
use std::sync::atomic::{AtomicI64, Ordering};
#[derive(Debug)]
enum Shape { Dot, Line(i64), Named { name: String } }
#[derive(Debug)]
struct Record { count: i64, shapes: Vec<Shape> }
impl Record { fn grow(&mut self, by: i64) { self.count += by; self.shapes.push(Shape::Line(by)) } }
macro_rules! bump { ($v:ident, $n:expr) => { $v += $n }; }
static TICKS: AtomicI64 = AtomicI64::new(0);
fn tick() -> i64 { TICKS.fetch_add(1, Ordering::SeqCst) }
const NOTES: &str = "notes.txt";
fn note(n: i64) { std::fs::write(NOTES, n.to_string()).unwrap() }
fn noted(path: &str) -> i64 { std::fs::read_to_string(path).map_or(-1, |it| it.parse().unwrap()) }
fn ask(question: String) -> i64 {
    use std::io::Write;
    let mut stream = std::net::TcpStream::connect(std::env::var("SERVER").unwrap()).unwrap();
    writeln!(stream, "{question}").unwrap();
    std::io::read_to_string(stream).unwrap().parse().unwrap()
}
"#;

/// A file that the notebooks only read, and that is edited between two runs.
pub const INPUT: &str = "input.txt";

/// In the snippets, `@` stands for the variable and `#` for a number.
struct Kind {
    make: &'static str,
    /// An expression that evaluates to a number.
    read: &'static str,
    show: &'static str,
    /// Writes that need a `mut` variable.
    writes: &'static [&'static str],
    /// Writes that work without `mut`.
    shared_writes: &'static [&'static str],
    /// Makes a second variable that shares the first one's value.
    alias: Option<&'static str>,
}

const PLAIN: Kind = Kind {
    make: "",
    read: "",
    show: r#"println!("{@:?}");"#,
    writes: &[],
    shared_writes: &[],
    alias: None,
};

const KINDS: &[Kind] = &[
    Kind {
        make: "# + 0i64",
        read: "@",
        writes: &[
            "@ += #;",
            "@ = #;",
            "bump!(@, #);",
            "(@, _) = (#, ());",
            "{ let n = #; let mut f = || @ -= n; f(); }",
        ],
        ..PLAIN
    },
    Kind {
        make: "0.1 + # as f64 / 3.0",
        read: "(@ as i64)",
        writes: &["@ *= -1.1;", "@ /= # as f64;"],
        ..PLAIN
    },
    Kind {
        make: r#"format!("é{}", #)"#,
        read: "(@.len() as i64)",
        show: r#"println!("{:>9}", @);"#,
        writes: &["@.push('x');", "{ let n = #; @ += &n.to_string(); }", "std::mem::take(&mut @);"],
        ..PLAIN
    },
    Kind {
        make: "vec![#, 7i64]",
        read: "@.iter().sum::<i64>()",
        writes: &[
            "{ let n = #; @.push(n); }",
            "@[0] = #;",
            "for n in &mut @ { *n -= 1 }",
            "@.reverse();",
        ],
        ..PLAIN
    },
    Kind {
        make: "BTreeMap::from([((#, 'k'), 1u128 << 100)])",
        read: "(@.len() as i64)",
        writes: &["{ let n = #; @.insert((n, 'j'), 2); }"],
        ..PLAIN
    },
    Kind {
        make: "Some((#, \"text\"))",
        read: "@.map_or(0i64, |it| it.0)",
        writes: &[
            "if let Some((ref mut n, _)) = @ { *n += 1 }",
            "@ = None;",
            "@.replace((5, \"new\"));",
        ],
        ..PLAIN
    },
    Kind {
        make: r#"Record { count: #, shapes: vec![Shape::Dot, Shape::Named { name: "n".into() }] }"#,
        read: "@.count",
        writes: &["{ let n = #; @.grow(n); }", "@.count = #;", "Record::grow(&mut @, 2);"],
        ..PLAIN
    },
    Kind { make: "Cell::<i64>::new(#)", read: "@.get()", shared_writes: &["@.set(#);"], ..PLAIN },
    Kind {
        make: "Rc::new(RefCell::<i64>::new(#))",
        read: "{ let n = *@.borrow(); n }",
        shared_writes: &["{ let n = #; *@.borrow_mut() += n; }"],
        alias: Some("Rc::clone(&@)"),
        ..PLAIN
    },
    Kind {
        make: "{ let n = Cell::<i64>::new(#); Box::new(move || n.replace(n.get() + 1)) as Box<dyn Fn() -> i64> }",
        read: "@()",
        show: r#"println!("{}", @());"#,
        ..PLAIN
    },
];

const NAMES: &[&str] = &["a", "b", "c", "x", "Y", "größe"];

const EFFECTS: &[&str] = &[
    "note(#);",
    r#"std::fs::write("other.txt", (#).to_string()).unwrap();"#,
    r#"unsafe { std::env::set_var("PROPERTY", (#).to_string()) };"#,
    r#"std::fs::remove_file("other.txt").ok();"#,
    r#"ask(format!("set {}", #));"#,
    "mylib::set_seed((#).unsigned_abs());",
    r#"mylib::put("deep/crate.txt", &(#).to_string());"#,
];
const SOURCES: &[&str] = &[
    "tick()",
    "noted(NOTES)",
    r#"noted("input.txt")"#,
    r#"std::fs::read("input.txt").unwrap()[0] as i64"#,
    r#"ask("get".into())"#,
    "mylib::next() as i64",
    r#"mylib::get("deep/crate.txt").parse::<i64>().unwrap_or(-1)"#,
    r#"std::fs::read("./other.txt").map_or(0, |it| it[0] as i64)"#,
    r#"std::env::var("PROPERTY").map_or(0, |it| it.parse::<i64>().unwrap())"#,
];

/// SplitMix64, so that a seed means the same notebook on every machine.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ (mixed >> 31)) as usize % limit
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> Option<T> {
        (!choices.is_empty()).then(|| choices[self.below(choices.len())])
    }
}

#[derive(Clone, Copy)]
struct Variable {
    name: &'static str,
    kind: &'static Kind,
    is_mut: bool,
}

struct Generator {
    random: Random,
    live: Vec<Variable>,
    /// True for half the notebooks, which avoid code that joins steps or forces a total order.
    is_pure: bool,
}

/// The cells after the prelude: whether each starts a step, and its code.
pub fn notebook(seed: u64) -> Vec<(bool, String)> {
    let mut random = Random(seed);
    let is_pure = random.below(2) == 0;
    let mut generator = Generator { random, live: Vec::new(), is_pure };
    let mut cells = Vec::new();
    for index in 0..4 + generator.random.below(8) {
        let lines: Vec<String> =
            (0..1 + generator.random.below(4)).map(|_| generator.statement()).collect();
        cells.push((index == 0 || generator.random.below(4) > 0, lines.join("\n")));
    }
    let shown = generator.live.iter().map(|it| it.kind.show.replace('@', it.name));
    cells.push((true, shown.collect::<Vec<_>>().join("\n")));
    cells
}

/// The same cells, with another value for one number.
pub fn edited(seed: u64) -> Vec<(bool, String)> {
    let (mut cells, mut random) = (notebook(seed), Random(!seed));
    let numbers = cells.iter().enumerate().flat_map(|(cell, (_, code))| {
        let is_literal = |at: &usize| code[..*at].ends_with(|it: char| it.is_ascii_digit());
        code.match_indices("i64")
            .map(|(at, _)| at)
            .filter(is_literal)
            .map(move |at| (cell, at))
            .collect::<Vec<_>>()
    });
    if let Some((cell, at)) = random.pick(&Vec::from_iter(numbers)) {
        cells[cell].1.insert(at, '1');
    }
    cells
}

impl Generator {
    fn number(&mut self) -> String {
        let source = match (self.random.below(8), self.random.pick(&self.live)) {
            (0 | 7, _) if !self.is_pure => self.random.pick(SOURCES).unwrap().into(),
            (1..=5, Some(variable)) => variable.kind.read.replace('@', variable.name),
            _ => return format!("{}i64", self.random.below(50)),
        };
        format!("(({source}) % 97)")
    }

    fn fill(&mut self, snippet: &str, name: &str) -> String {
        snippet.replace('@', name).replace('#', &self.number())
    }

    fn bind(&mut self, kind: &'static Kind, value: &str) -> String {
        let (name, is_mut) = (self.random.pick(NAMES).unwrap(), self.random.below(3) > 0);
        self.live.retain(|other| other.name != name);
        self.live.push(Variable { name, kind, is_mut });
        let pattern = format!("{}{name}", if is_mut { "mut " } else { "" });
        match self.random.below(4) {
            0 => format!("let ({pattern}, _) = ({value}, 0);"),
            _ => format!("let {pattern} = {value};"),
        }
    }

    fn statement(&mut self) -> String {
        let chosen = self.random.pick(&self.live);
        match (self.random.below(14), chosen) {
            (0..5, Some(Variable { name, kind, is_mut })) => {
                let writes = [kind.shared_writes, if is_mut { kind.writes } else { &[] }].concat();
                let write = self.random.pick(&writes).unwrap_or(kind.show);
                self.fill(write, name)
            }
            (5..7, Some(Variable { name, kind, .. })) => kind.show.replace('@', name),
            (7, Some(Variable { name, kind, .. })) => match kind.alias {
                Some(alias) => self.bind(kind, &alias.replace('@', name)),
                None => {
                    self.live.retain(|other| other.name != name);
                    self.bind(kind, name)
                }
            },
            (8, Some(Variable { name, .. })) => {
                self.fill(r#"{ let mut @ = #; @ += 1; println!("{@}"); }"#, name)
            }
            (9..12, _) if !self.is_pure => {
                let effect = self.random.pick(EFFECTS).unwrap();
                self.fill(effect, "")
            }
            _ => {
                let kind =
                    &KINDS[self.random.below(KINDS.len() - if self.is_pure { 2 } else { 0 })];
                let value = self.fill(kind.make, "");
                self.bind(kind, &value)
            }
        }
    }
}
