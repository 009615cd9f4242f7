//! Tables, and the statuses in them.

use std::fmt::Display;

use kale_plan::live::{JobState, JobStatus};

use crate::{Html, html};

/// The most rows of a [`short_table`].
const MOST_ROWS: usize = 200;

/// A table, or nothing if there are no rows.
pub fn table(class: &str, head: &[&str], rows: Vec<Vec<Html>>) -> Html {
    if rows.is_empty() {
        return Html::default();
    }
    let head: Html = head.iter().map(|name| html!("<th>{}</th>", name)).collect();
    let row = |row: Vec<Html>| {
        html!("<tr>{}</tr>\n", row.into_iter().map(|it| html!("<td>{}</td>", it)).collect::<Html>())
    };
    let rows: Html = rows.into_iter().map(row).collect();
    html!("<div class='scrolls'><table class='{}'><tr>{}</tr>{}</table></div>", class, head, rows)
}

/// A table of the first rows, which says how many it leaves out.
pub fn short_table(class: &str, head: &[&str], mut rows: Vec<Vec<Html>>) -> Html {
    let rest = match rows.len().saturating_sub(MOST_ROWS) {
        0 => Html::default(),
        count => html!("<p class='aside'>and {} more</p>", count),
    };
    rows.truncate(MOST_ROWS);
    html!("{}{}", table(class, head, rows), rest)
}

pub fn badge(status: impl Display) -> Html {
    html!("<span class='badge {}'>{}</span>", status, status)
}

/// A table of jobs. Those that have not succeeded come first, so that no cut hides them.
pub fn jobs(jobs: &[JobState]) -> Html {
    let mut jobs = Vec::from_iter(jobs);
    jobs.sort_by_key(|job| (job.status != JobStatus::Failed, job.status == JobStatus::Succeeded));
    let row = |job: &JobState| {
        let note = if job.note.is_empty() { String::new() } else { format!(", {}", job.note) };
        let progress = match (job.done, job.total) {
            (0, None) => html!("{}", job.note),
            (done, None) => html!("step {}{}", done, note),
            (done, Some(total)) => html!("step {} of {}{}", done, total, note),
        };
        vec![
            html!("{} <span class='aside'>{}</span>", job.name, job.id),
            html!("{}", job.step),
            html!("{}", job.kind),
            html!("{}", job.workers),
            badge(format!("{:?}", job.status).to_lowercase()),
            progress,
            html!("{}", job.reason.as_deref().unwrap_or_default()),
        ]
    };
    let head = ["Job", "Step", "Kind", "Workers", "Status", "Progress", ""];
    short_table("jobs", &head, jobs.into_iter().map(row).collect())
}
