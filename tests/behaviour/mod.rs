//! What every engine must do. [`suite!`] makes these functions the tests of one engine.

pub mod composed;
pub mod lifted;
pub mod report;
pub mod reuse;

pub use composed::*;
pub use lifted::*;
pub use report::*;
pub use reuse::*;
use serde_json::{Value, json};

use crate::support::{Done, Project, Running, of_steps, wait_until};

/// Makes a test of each behaviour. `$place` evaluates to a [`Place`]. If `$is_slow`, the second
/// group of tests runs only under `scripts/test full`.
macro_rules! suite {
    ($place:expr, slow: $is_slow:expr) => {
        $crate::behaviour::suite!(@each $place, false;
            values_text_outputs_and_metrics_arrive_and_a_retry_is_counted,
            a_failure_is_placed_and_skips_only_its_dependants,
            another_terminal_lists_follows_and_cancels_a_run);
        $crate::behaviour::suite!(@each $place, $is_slow;
            a_step_that_overruns_is_ended,
            a_crate_fails_at_its_line_and_an_edit_repeats_only_its_step,
            a_crate_fans_out_skips_a_step_and_keeps_its_outputs,
            an_included_notebook_runs_with_lists_and_options_in_a_sweep,
            a_failed_element_alone_is_repeated_and_outputs_are_fetched,
            no_elements_and_a_false_condition_are_no_failure,
            a_failed_run_is_resumed_with_its_parameters_values_and_files,
            an_edit_repeats_what_it_touches_and_one_step_can_be_run,
            the_cache_is_off_until_asked_for_and_says_why_a_step_runs,
            outputs_are_fetched_compared_loaded_and_cleaned,
            the_report_shows_the_run_as_it_was,
            the_executed_notebook_has_outputs_parameters_and_the_failure,
            a_sweep_computes_shared_steps_once_and_outlasts_a_failure);
    };
    (@each $place:expr, $is_slow:expr; $($name:ident),*) => {$(
        #[test]
        fn $name() {
            if !$is_slow || $crate::support::is_full(concat!(module_path!(), "::", stringify!($name))) {
                $crate::behaviour::$name(&$place);
            }
        }
    )*};
}
pub(crate) use suite;

/// The suite's notebook, set up for one engine.
pub struct Place {
    pub project: Project,
    pub engine: &'static str,
    /// Fails if any process or pod of a finished run is still running.
    pub assert_all_is_still: Box<dyn Fn(&Project)>,
}

impl Place {
    pub fn project() -> Project {
        Project::empty().with_file("nb.rs", include_str!("notebook.rs"))
    }

    pub fn start(&self, more: &[&str]) -> Running {
        self.project.start(&[&["run", "nb.rs", "--json", "--on", self.engine], more].concat())
    }

    pub fn run(&self, more: &[&str]) -> Done {
        self.start(more).wait()
    }

    pub fn newest_run(&self) -> Value {
        self.project.kale(&["runs", "--json"]).success().json()["runs"][0].clone()
    }
}

/// Asserts that `right` has printed its ticks in order from the first, each once. Returns their
/// count.
#[track_caller]
pub fn count_ticks(run: &Value) -> usize {
    let lines: Vec<&str> = run["steps"][2]["stdout"].as_str().unwrap().lines().collect();
    assert_eq!(lines, (0..lines.len()).map(|tick| format!("tick {tick}")).collect::<Vec<_>>());
    lines.len()
}

pub fn values_text_outputs_and_metrics_arrive_and_a_retry_is_counted(place: &Place) {
    let text = "{{x}} {{workflow.name}} {{$.inputs}} $(HOME) $$ 'a' \"b\" \\ = größe\n[kale] end";
    let given = format!("text={text}");
    let args = ["-p", &given, "-p", "count=4", "-p", "scale=-0.1", "-p", "failures=1"];
    let run = place.run(&args).success().json();
    let score = 34.0 * -0.1;

    assert_eq!(run["status"], "succeeded");
    assert_eq!(run["metrics"], json!({"score": score}));
    assert_eq!(of_steps(&run, "name"), json!(["load", "left", "right", "report"]));
    assert_eq!(of_steps(&run, "status"), json!(vec!["succeeded"; 4]));
    assert_eq!(of_steps(&run, "attempts"), json!([1, 2, 1, 1]));
    let load = format!("{text}\n{}", r#"{{x}} $(HOME) $$ "\n"#);
    assert_eq!(of_steps(&run, "stdout"), json!([load, "attempt 2\n", "", format!("{score}\n")]));
    assert_eq!(run["steps"][2]["stderr"], "a warning\n");
    let shown = |mime, data| json!({"cell": 4, "mime": mime, "data": data});
    let outputs = json!([shown("text/html", "<b>24</b>"), shown("text/plain", "24")]);
    assert_eq!(run["steps"][2]["outputs"], outputs);

    assert_eq!(place.project.kale(&["logs", "--json"]).success().json(), run);
    assert_eq!(place.newest_run()["metrics"], run["metrics"]);
    (place.assert_all_is_still)(&place.project);
}

pub fn a_failure_is_placed_and_skips_only_its_dependants(place: &Place) {
    let run = place.run(&["-p", "failures=9"]).failure(&["bad luck", "nb.rs: cell 3:6:1"]).json();
    assert_eq!(run["status"], "failed");
    assert_eq!(of_steps(&run, "status"), json!(["succeeded", "failed", "succeeded", "skipped"]));
    assert_eq!(of_steps(&run, "attempts"), json!([1, 2, 1, 0]));
    assert_eq!(run["metrics"], json!({}));
    (place.assert_all_is_still)(&place.project);
}

pub fn a_step_that_overruns_is_ended(place: &Place) {
    let run = place.run(&["-p", "hang=true"]).failure(&["timed out after 5 s"]).json();
    assert_eq!(of_steps(&run, "status"), json!(["succeeded", "succeeded", "succeeded", "failed"]));
    (place.assert_all_is_still)(&place.project);
}

pub fn another_terminal_lists_follows_and_cancels_a_run(place: &Place) {
    let mut first = place.start(&["-p", "nap=3600"]);
    first.wait_for("tick 3");
    // `left` finishes while `right` is still running.
    first.wait_for("Finished left");
    let listed = place.newest_run();
    assert_eq!((&listed["status"], &listed["engine"]), (&json!("running"), &json!(place.engine)));
    let id = listed["id"].as_str().unwrap();
    let so_far = place.project.kale(&["logs", id, "--json"]).success().json();
    assert!(count_ticks(&so_far) > 3 && so_far["status"] == "running");
    let mut second = place.project.start(&["logs", "--follow", "--json", id]);
    second.wait_for("tick 3");
    let curves = || place.project.kale(&["logs", id, "--json"]).json()["curves"].take();
    wait_until("the curve is reported", || curves() != json!([]));

    place.project.kale(&["cancel", id]).success().says(&["Cancelled"]);
    for follower in [first, second] {
        let run = follower.wait().failure(&["Cancelled"]).json();
        assert_eq!(run["status"], "cancelled");
        assert_eq!(
            of_steps(&run, "status"),
            json!(["succeeded", "succeeded", "cancelled", "skipped"])
        );
        assert!(count_ticks(&run) > 3);
    }
    the_cancelled_step_has_not_failed_and_keeps_its_curve(place, id);
    assert_eq!(place.newest_run()["status"], "cancelled");
    place.project.kale(&["cancel", id]).success().says(&["had already ended"]);
    (place.assert_all_is_still)(&place.project);
}
