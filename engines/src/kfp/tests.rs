use reqwest::StatusCode;
use serde_json::json;

use super::errors::{Kind, Reply};
use super::*;

#[test]
fn a_run_s_state_and_history_give_its_status() {
    let terminated = json!({"state": "FAILED", "state_history": [{"state": "CANCELING"}]});
    for (run, status) in [
        (json!({}), Status::Running),
        (json!({"state": "PAUSED"}), Status::Running),
        (json!({"state": "FAILED"}), Status::Failed),
        (terminated, Status::Cancelled),
    ] {
        assert_eq!(RunState::of(&run).status, status, "{run}");
    }
}

#[test]
fn only_a_reply_that_names_an_object_says_that_it_is_gone() {
    let to_error = |message: &str| {
        let body = json!({"message": message}).to_string();
        let reply = Reply { status: StatusCode::NOT_FOUND, location: None, body };
        reply.to_error("http://kfp.example", "show the run", false)
    };
    assert!(to_error("ResourceNotFoundError: Run 1f-2e not found").is_not_found("1f-2e"));
    let of_gateway = to_error("no route matches");
    assert!(!of_gateway.is_not_found("1f-2e") && of_gateway.kind != Kind::Passing);
}
