//! The analysis, from cells to steps.

use super::*;

/// A directory with the module `helper`, in which the first step has the lesson.
#[derive(Default)]
struct Folder(std::cell::Cell<Option<Effects>>);

impl Surroundings for Folder {
    fn lesson(&self, _: &str) -> Effects {
        self.0.take().unwrap_or_default()
    }

    fn has_module(&self, name: &str) -> bool {
        name == "helper"
    }
}

/// Each cell is a section: a step, unless a comment on its first line gives it another role.
fn analysed_in(folder: &Folder, sources: &[&str]) -> Analysis {
    let section = |(index, source): (usize, &&str)| {
        let role = match source.lines().next() {
            Some("# functions") => Role::Definitions,
            Some("# parameters") => Role::Parameters,
            Some("# metrics") => Role::Metrics { may_attach: true },
            _ => Role::Step,
        };
        Section { name: format!("s{index}"), role, ..Section::default() }
    };
    let sections = Vec::from_iter(sources.iter().enumerate().map(section));
    let cell = |(section, &source)| Cell { number: section + 1, source, section, outputs: vec![] };
    analyse(
        &Vec::from_iter(sources.iter().enumerate().map(cell)),
        &sections,
        folder,
        &Foreign::default(),
    )
}

fn analysed(sources: &[&str]) -> Analysis {
    analysed_in(&Folder::default(), sources)
}

/// Whether the last step waits for the one above it.
fn waits(sources: &[&str]) -> bool {
    let tasks = analysed(sources).tasks;
    tasks[tasks.len() - 1].ancestors.contains(&(tasks.len() - 2))
}

fn unknown(source: &str) -> Vec<(String, bool)> {
    let name = |problem: Problem| match problem.kind {
        ProblemKind::UnknownName { name, is_fatal, .. } => (name, is_fatal),
        other => panic!("{other:?}"),
    };
    analysed(&[source]).problems.into_iter().map(name).collect()
}

#[test]
fn a_name_is_read_wherever_python_or_ipython_would_look_it_up() {
    let readers = [
        "print(f'{x!r:>4}')",
        "x += 1",
        "del x",
        "[x for _ in 'a']",
        "[x for x in x]",
        "def f(y=x): pass",
        "def f():\n  return x\nf()",
        "def g(): return x\nf = lambda: g()\nsorted([], key=f)",
        "class A:\n  x = x",
        "class A:\n  x = 1\n  def f(self): return x\nA().f()",
        "if input(): x = 2\nprint(x)",
        "for x in []: pass\nprint(x)",
        "try: x = 2\nexcept E: pass\nprint(x)",
        "!echo {x + 1}",
        "y = !echo $x",
        "%time y = x",
        "%timeit -n 3 len(x)",
        "%%time\nprint(x)",
        "%%bash -s $x\necho",
        "frame.query('a > @x')",
        "ols('y ~ x')",
        "eval(text)",
        "  print(x)",
    ];
    for reader in readers {
        assert!(waits(&["x = [1]", reader]), "{reader}");
    }
    let others = [
        "x = 2\nprint(x)",
        "[x for x in 'a']",
        "def f(x): return x\nf(1)",
        "def f():\n  print(x)\n  x = 2\nf()",
        "def f(): return x",
        "def f():\n  x = 1\n  def g():\n    nonlocal x\n    x += 1\n  g()\nf()",
        "if input(): x = 2\nelse: x = 3\nprint(x)",
        "for x in 'a': print(x)",
        "with open('a') as x: print(x)",
        "print('x', dict(x=1))",
        "!echo x",
    ];
    for other in others {
        assert!(!waits(&["x = [1]", other]), "{other}");
    }
}

#[test]
fn a_change_orders_the_users_of_every_name_for_the_object() {
    let start = "import random\na = []\nb = {'k': a}\ndef grow(it): it.append(1)\nother = []";
    let changers = ["b['k'].append(1)", "b['k'] += [1]", "grow(a)", "random.shuffle(a)"];
    for changer in changers.into_iter().chain(["for it in [a]: it.clear()", "a.f(inplace=True)"]) {
        assert!(waits(&[start, changer, "print(a)"]), "{changer}");
        assert!(waits(&[start, "print(b)", changer]), "{changer}");
        assert!(!waits(&[start, changer, "print(other)"]), "{changer}");
    }
    for reader in ["c = a.copy()\nc.append(1)", "m = Model()\nm.fit(a)", "print(a.count(1))"] {
        assert!(!waits(&[start, reader, "print(a)"]), "{reader}");
    }
}

#[test]
fn effects_keep_their_order_only_where_they_can_meet() {
    let start = "import os, random, helper, pandas as pd\nname = 'a'";
    for (first, second, expected) in [
        ("open('a.csv', 'w')", "pd.read_csv(f'./{name}.csv')", true),
        ("open('a.csv', 'w')", "pd.read_csv('b.csv')", false),
        ("open('a.csv')", "pd.read_csv('a.csv')", false),
        ("open('d/a')", "os.rename('d', 'e')", true),
        ("open(input(), 'a')", "pd.read_csv('b.csv')", true),
        ("!touch a", "os.path.exists('a')", true),
        ("os.environ['A'] = 'b'", "print(1)", true),
        ("pd.set_option('a', 1)", "print(1)", true),
        ("random.random()", "random.random()", false),
        ("import json", "json.dumps(1)", false),
    ] {
        assert_eq!(waits(&[start, first, second]), expected, "{first}, {second}");
    }
    assert!(waits(&["import random\nrandom.seed(1)", "random.random()", "random.random()"]));
}

#[test]
fn what_cannot_be_stored_joins_its_users_and_the_steps_between() {
    let makers = ["g = (n for n in 'a')", "def f(): yield\ng = f()", "h = open('a')\ng = h"];
    for maker in makers {
        let analysis = analysed(&[maker, "pass", "next(g)", "pass"]);
        assert_eq!(analysis.tasks[0].steps, ["s0", "s1", "s2"], "{maker}");
        assert_eq!(analysis.tasks.len(), 2);
    }
    assert_eq!(analysed(&["g = list(n for n in 'a')", "print(g)"]).tasks.len(), 2);
    assert_eq!(analysed(&["import helper\nhelper.x = 1", "pass", "pass"]).tasks.len(), 1);
    assert_eq!(analysed(&["import tensorflow as tf\ntf.random.set_seed(1)", "1"]).tasks.len(), 1);
}

#[test]
fn a_lesson_corrects_the_plan() {
    let with = |lesson| analysed_in(&Folder(Some(lesson).into()), &["x = 1", "y = 2", "x, y"]);
    let names = || BTreeSet::from(["x".to_owned()]);
    assert_eq!(with(Effects { unstorable: names(), ..Effects::default() }).tasks.len(), 1);
    assert_eq!(with(Effects { configures: true, ..Effects::default() }).tasks[1].ancestors, [0]);
    assert!(with(Effects::default()).tasks[1].ancestors.is_empty());
}

#[test]
fn an_unknown_name_is_fatal_only_if_it_is_surely_read() {
    assert_eq!(unknown("total = 1\nprint(totl)"), [("totl".into(), true)]);
    assert_eq!(
        unknown("if input(): print(a)\ndef f(): b"),
        [("a".into(), false), ("b".into(), false)]
    );
    assert_eq!(unknown("from os import *\nprint(sep)"), [("sep".into(), false)]);
    let fine = "try: unicode\nexcept NameError: pass\nfor n in 'ab':\n  if n > 'a': last\n  last = n\n\
                def f[T](x: Later) -> T: return later\nlater = __name__, display, OSError";
    assert_eq!(unknown(fine), []);
}

#[test]
fn a_task_depends_only_on_the_parameters_that_it_reads() {
    let declared = "# parameters\nrate = -0.5\nname: str = 'a'\nscale: float = 1\nseed = None";
    let analysis = analysed(&[declared, "print(name)", "total = rate", "# metrics\nprint(total)"]);
    let described = analysis.parameters.iter().map(|it| format!("{} {}", it.type_name, it.default));
    assert_eq!(Vec::from_iter(described), ["float -0.5", "str a", "float 1", "None None"]);
    let used = analysis.tasks.iter().map(|task| Vec::from_iter(&task.parameters));
    assert_eq!(Vec::from_iter(used), [["name"], ["rate"]]);
    assert_eq!((analysis.steps.len(), analysis.metrics), (2, vec![("total".into(), 4)]));
}

#[test]
fn definitions_move_up_only_for_a_name_that_is_missing() {
    let order =
        |sources: &[&str]| Vec::from_iter(analysed(sources).cells.iter().map(|it| it.number));
    assert_eq!(
        order(&["def f(): g()\nf()", "# functions\ndef g(): h()", "# functions\ndef h(): 1"]),
        [2, 3, 1]
    );
    assert_eq!(order(&["def g(): 1\ng()", "# functions\ndef g(): 2", "g()"]), [1, 2, 3]);
    assert_eq!(order(&["x = 1\nif not x: g()", "# functions\ndef g(y=x): 2"]), [1, 2]);
}

#[test]
fn a_digest_ignores_only_comments_and_layout() {
    let digest = |source| analysed(&[source]).cells.remove(0).digest;
    assert_eq!(digest("x=[1,\n 2]  # two"), digest("x = [1, 2]\n\n"));
    assert_ne!(digest("if x:\n  a\n  b"), digest("if x:\n  a\nb"));
    assert_ne!(digest("f'{x=}'"), digest("f'{x = }'"));
}

#[test]
fn bad_code_is_reported_and_never_overflows_the_stack() {
    let kind = |source: String| {
        let analyse = move || analysed(&[&source]).problems.remove(0).kind;
        std::thread::Builder::new().stack_size(1 << 30).spawn(analyse).unwrap().join().unwrap()
    };
    assert!(matches!(kind("print(missing".into()), ProblemKind::Syntax(_)));
    assert_eq!(kind(format!("x = 1{}", "+1".repeat(50_000))), ProblemKind::TooDeep);
    assert_eq!(kind(format!("x = {}1", "-".repeat(50_000))), ProblemKind::TooDeep);
}
