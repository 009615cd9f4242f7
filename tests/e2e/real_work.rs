//! The tabular and the fine-tuning example, on this machine.

use crate::support::{Project, real_work};

#[test]
fn tabular() {
    real_work::a_sweep_of_the_tabular_example_finds_the_better_model(&Project::empty(), &[]);
}

#[test]
fn fine_tuning() {
    real_work::the_fine_tuned_encoder_has_learnt(&Project::empty(), &[]);
}
