//! A job as a front end shows it: a line, a progress bar and curves.

use kale_core::curves::{Curve, Progress};
use kale_page::{Html, chart_images, format_number, html};
use serde::Serialize;
use serde_json::{Value, json};

use super::expiry::{expiring, now};

/// Each update resends all curves, and front ends drop output that comes too fast.
const MOST_CURVES: usize = 8;

/// Where the workers of `engine` are, in words.
pub fn place(engine: Option<&str>) -> String {
    engine.map_or("on this machine".into(), |engine| format!("on the cluster ({engine})"))
}

/// A job at one moment.
#[derive(Clone, Default, PartialEq, Serialize)]
pub struct Snapshot {
    pub name: String,
    pub workers: usize,
    pub engine: Option<String>,
    /// One word, and the reason if there is one.
    pub status: String,
    pub has_ended: bool,
    pub progress: Option<Progress>,
    pub curves: Vec<Curve>,
}

pub fn summary(job: &Snapshot) -> String {
    let Snapshot { name, workers, status, .. } = job;
    let plural = if *workers == 1 { "" } else { "s" };
    let mut text =
        format!("job {name}, {workers} worker{plural} {}: {status}", place(job.engine.as_deref()));
    if let Some(progress) = &job.progress {
        let total = progress.total.map(|total| format!("/{total}")).unwrap_or_default();
        let note =
            if progress.note.is_empty() { String::new() } else { format!(", {}", progress.note) };
        text += &format!("{note}, step {}{total}", progress.done);
    }
    text
}

pub fn draw(job: &Snapshot) -> Value {
    let bar = match job.progress.as_ref().and_then(|it| Some((it.done, it.total?))) {
        Some((done, total)) => html!(r#"<progress value="{}" max="{}"></progress> "#, done, total),
        None if job.has_ended => Html::default(),
        None => html!("<progress></progress> "),
    };
    let (mut summary, (last, charts)) = (summary(job), text_and_html(&job.curves));
    let mut line = html!("<div>{}{}</div>", bar, summary);
    if !job.has_ended {
        let (time, word) = (now(), job.status.split(':').next().unwrap_or_default());
        let past =
            self::summary(&Snapshot { status: format!("was {word} at {time}"), ..job.clone() });
        let advice = "This display is no longer updated. `:kale jobs` lists the kernel's jobs.";
        line = expiring(line, html!("{}<br>{}", past, advice));
        summary += &format!(" (as of {time})");
    }
    let html = html!("{}{}", line, charts).into_string();
    json!({"text/plain": format!("{summary}\n{last}").trim_end(), "text/html": html})
}

pub fn draw_curves(curves: &[Curve]) -> Value {
    let (text, html) = text_and_html(curves);
    json!({"text/plain": text, "text/html": html.into_string()})
}

fn text_and_html(curves: &[Curve]) -> (String, Html) {
    let mut curves = curves.to_vec();
    curves.sort_by_key(|curve| !curve.name.contains("loss"));
    let last = |Curve { name, points, .. }: &Curve| {
        format!("{name} {}", format_number(points.last().and_then(|point| point.value)))
    };
    let text = Vec::from_iter(curves.iter().map(last)).join(", ");
    curves.truncate(MOST_CURVES);
    (text, chart_images(&curves))
}
