//! A job's progress bar and curves. The colours are the page's, so they suit any theme.

use kale_core::curves::Curve;
use kale_pod::page::{escape, figure};
use serde_json::{Value, json};

use super::{Snapshot, place};

/// A chart has no more pixels than this to give its points.
const MOST_POINTS: usize = 300;
const MOST_CHARTS: usize = 8;
const LEFT: f64 = 56.0;
const RIGHT: f64 = 312.0;
const TOP: f64 = 26.0;
const BOTTOM: f64 = 140.0;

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
        Some((done, total)) => format!(r#"<progress value="{done}" max="{total}"></progress> "#),
        None if job.has_ended => String::new(),
        None => "<progress></progress> ".into(),
    };
    let (summary, (last, charts)) = (summary(job), text_and_html(&job.curves));
    let html = format!("<div>{bar}{}</div>{charts}", escape(&summary));
    json!({"text/plain": format!("{summary}\n{last}").trim_end(), "text/html": html})
}

pub fn draw_curves(curves: &[Curve]) -> Value {
    let (text, html) = text_and_html(curves);
    json!({"text/plain": text, "text/html": html})
}

fn text_and_html(curves: &[Curve]) -> (String, String) {
    let mut curves: Vec<&Curve> = curves.iter().collect();
    curves.sort_by_key(|curve| !curve.name.contains("loss"));
    let titles: Vec<String> = curves.iter().map(|curve| title(curve)).collect();
    let charts: String = curves.iter().filter_map(|curve| chart(curve)).take(MOST_CHARTS).collect();
    (titles.join(", "), format!("<div>{charts}</div>"))
}

fn title(curve: &Curve) -> String {
    let last = curve.points.last().and_then(|point| point.value);
    format!("{} {}", curve.name, figure(last))
}

fn chart(curve: &Curve) -> Option<String> {
    let points: Vec<(f64, f64)> =
        curve.points.iter().filter_map(|it| Some((it.step as f64, it.value?))).collect();
    let extent = |of: fn(&(f64, f64)) -> f64| {
        Some((points.iter().map(of).reduce(f64::min)?, points.iter().map(of).reduce(f64::max)?))
    };
    let ((first, last), (low, high)) = (extent(|point| point.0)?, extent(|point| point.1)?);
    let share =
        |value: f64, from: f64, to: f64| if to > from { (value - from) / (to - from) } else { 0.5 };
    let placed = points.chunks(points.len().div_ceil(MOST_POINTS)).map(|group| {
        let mean =
            |of: fn(&(f64, f64)) -> f64| group.iter().map(of).sum::<f64>() / group.len() as f64;
        let x = LEFT + share(mean(|point| point.0), first, last) * (RIGHT - LEFT);
        format!("{x:.1},{:.1}", BOTTOM - share(mean(|point| point.1), low, high) * (BOTTOM - TOP))
    });
    let placed: Vec<String> = placed.collect();
    // The first point stands twice, so that a single one is a dot.
    let line = format!("{} {}", placed[0], placed.join(" "));
    let (title, high, low) = (escape(&title(curve)), figure(Some(high)), figure(Some(low)));
    let (side, below) = (LEFT - 4.0, BOTTOM + 14.0);
    Some(format!(
        r#"<svg role="img" aria-label="{title}" width="320" height="160" font-size="11" fill="currentColor">
<text x="{LEFT}" y="16" font-weight="bold">{title}</text>
<text x="{side}" y="{TOP}" dy="8" text-anchor="end">{high}</text>
<text x="{side}" y="{BOTTOM}" text-anchor="end">{low}</text>
<text x="{LEFT}" y="{below}">{first}</text>
<text x="{RIGHT}" y="{below}" text-anchor="end">{last}</text>
<path d="M{LEFT} {TOP}V{BOTTOM}H{RIGHT}" fill="none" stroke="currentColor" opacity="0.4"/>
<polyline points="{line}" fill="none" style="stroke: var(--jp-brand-color1, #1976d2)" stroke-width="2" stroke-linecap="round" stroke-linejoin="round"/>
</svg>"#
    ))
}
