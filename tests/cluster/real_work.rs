//! The tabular and the fine-tuning example, in pods.

use crate::cluster::Namespace;
use crate::support::{Project, real_work};

fn on_argo(example: fn(&Project, &[&str])) {
    let namespace = Namespace::new("example");
    example(&Project::empty().with_variables(namespace.s3_settings()), &["--on", "argo"]);
    namespace.wait_until_nothing_is_left();
}

#[test]
fn tabular() {
    on_argo(real_work::a_sweep_of_the_tabular_example_finds_the_better_model);
}

#[test]
fn fine_tuning() {
    on_argo(real_work::the_fine_tuned_encoder_has_learnt);
}
