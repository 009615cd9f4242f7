//! The report as one HTML page.

use kale_page::{
    Html, Piece, Training, badge, facts, html, section, short_table, {self as page},
};
use kale_plan::{Cell, Failure, Plan, Step};

use super::{Report, duration, is_script, markdown, prose};
use crate::record::{StepRecord, StepStatus};
use crate::{outputs, picture};

/// The elements of a `foreach` step. Failed ones come first, so that no cut hides them.
fn elements(step: &StepRecord) -> Html {
    let mut instances = Vec::from_iter(step.instances.iter().flatten());
    instances.sort_by_key(|it| it.status != StepStatus::Failed);
    let row = |it: &StepRecord| {
        let cause = it.failure.as_ref().map(|failure| &failure.message).or(it.reason.as_ref());
        vec![
            html!("{}", it.name),
            badge(it.status),
            html!("{}", it.attempts),
            html!("{}", if it.seconds > 0.0 { duration(it.seconds) } else { String::new() }),
            html!("{}", cause.map_or("", String::as_str)),
        ]
    };
    let head = ["Element", "Status", "Attempts", "Time", ""];
    short_table("elements", &head, instances.into_iter().map(row).collect())
}

impl Report<'_> {
    /// A page that needs no other file, and runs no script.
    pub fn page(&self) -> String {
        let (run, run_log) = (self.run, self.run_log);
        let parameter = |(name, value): (&String, &String)| {
            let mark = if run.given.contains(name) { " (set for this run)" } else { "" };
            (name.clone(), html!("<code>{}</code><span class='aside'>{}</span>", value, mark))
        };
        let notes = Piece::Text { text: run_log.notes.clone(), stderr: false };
        let body = [
            self.header(),
            run.steps.iter().map(|step| self.failure(step)).collect(),
            run.errors.iter().map(|text| html!("<pre class='failure'>{}</pre>", text)).collect(),
            section("Metrics", page::metrics(&run.metrics)),
            section("Parameters", facts(run.parameters.iter().map(parameter))),
            html!(
                "<div class='flow'>{}{}</div>",
                section("Graph", self.graph()),
                section("Timeline", run_log.attempts.draw(run))
            ),
            Training { curves: &run.curves(), jobs: &run.jobs, models: &run.models() }
                .sections("Jobs"),
            section("Elements", run.steps.iter().map(elements).collect()),
            section("Outputs", self.outputs()),
            self.cells(),
            section("Other messages", page::pieces((!run_log.notes.is_empty()).then_some(&notes))),
            section("Run", self.details()),
        ];
        page::document(&format!("{}, run {}", run.pipeline, run.id), body.into_iter().collect())
    }

    /// What `runs get` can fetch.
    fn outputs(&self) -> Html {
        let row = |row: [String; 4]| row.map(|text| html!("{}", text)).into();
        let rows = outputs::rows(self.run).into_iter().map(row).collect();
        short_table("outputs", &["Output", "Step", "Size", "Type"], rows)
    }

    /// The step's failure, with a link to its place, or else to the last cell that the step began.
    fn failure(&self, step: &StepRecord) -> Html {
        let Some(failure) = &step.failure else { return Html::default() };
        let number = failure.place.map_or_else(|| self.last_cell(step), |place| place.cell);
        let mut cells = self.notebook.iter().flat_map(|notebook| &notebook.cells);
        let cell = cells.find(|cell| cell.number == number).map(|cell| (number, &*cell.source));
        page::failure(failure, cell, self.run.cell_names.get(&number).map(String::as_str))
    }

    fn header(&self) -> Html {
        let run = self.run;
        let took = run.seconds().map(|it| format!(" · {}", duration(it))).unwrap_or_default();
        let about = self.notebook.as_ref().and_then(|it| it.plan.metadata.description.as_ref());
        html!(
            "<header><h1>{} {}</h1>{}<p>{} · {} · {}{}</p></header>\n",
            run.pipeline,
            badge(run.status),
            about.map(|text| html!("<p>{}</p>", text)).unwrap_or_default(),
            run.notebook,
            run.engine,
            run.started.strftime("%Y-%m-%d %H:%M:%S UTC"),
            took
        )
    }

    fn details(&self) -> Html {
        let run = self.run;
        let url = run.remote.as_ref().and_then(|remote| remote.url.as_ref());
        let link = url.filter(|url| markdown::is_web_address(url));
        let text = |value: Option<&String>| value.map(|value| html!("{}", value));
        let all = [
            ("Id", text(Some(&run.id))),
            ("Resumes", text(run.resumed.first())),
            ("Sweep", text(run.sweep.as_ref())),
            ("Image", text(run.image.as_ref())),
            ("Page", link.map(|url| html!("<a href='{}' rel='noreferrer'>{}</a>", url, url))),
        ];
        facts(all.into_iter().filter_map(|(name, value)| Some((name, value?))))
    }

    /// Draws the DAG, with the steps from the record and the edges' reasons from the notebook.
    fn graph(&self) -> Html {
        let Some(notebook) = self.notebook.as_ref() else { return Html::default() };
        let step = |step: &StepRecord| {
            let planned = notebook.plan.steps.iter().find(|it| it.name == step.name);
            Step {
                name: step.name.clone(),
                cells: step.cells.clone(),
                needs: step.needs.clone(),
                edges: planned.map(|it| it.edges.clone()).unwrap_or_default(),
                joined_with: step.joined_with.clone(),
                control: step.control,
                ..Step::default()
            }
        };
        let steps = self.run.steps.iter().filter(|step| !step.cells.is_empty()).map(step).collect();
        let plan = Plan { name: self.run.pipeline.clone(), steps, ..Plan::default() };
        let svg = picture::unstyled_svg(&plan, &|step, shape| {
            let record = self.run.steps.iter().find(|it| it.name == step.name);
            let status = record.map(|it| it.status).unwrap_or_default();
            html!(
                "<a class='{}' href='#cell-{}'><title>{}</title>{}</a>",
                status,
                step.cells[0],
                status,
                Html::trusted(shape)
            )
            .into_string()
        });
        html!("<div class='graph'>{}</div>", Html::trusted(svg))
    }

    fn cells(&self) -> Html {
        let Some(notebook) = &self.notebook else {
            let step = |step: &StepRecord| {
                let pieces = self.run_log.outputs.of_step(&step.name).map(|(_, piece)| piece);
                html!("<h3>{}</h3>{}", step.name, page::pieces(pieces))
            };
            return section("Output", self.run.steps.iter().map(step).collect());
        };
        let draw = |cell: &Cell| match cell.is_code {
            true => self.code(cell),
            false => markdown::render(&prose(cell, is_script(&notebook.path))),
        };
        section("Notebook", notebook.cells.iter().map(draw).collect())
    }

    fn code(&self, cell: &Cell) -> Html {
        let executed = self.executed(cell);
        if cell.source.trim().is_empty() && executed.step.is_none() {
            return Html::default();
        }
        let name = self.run.cell_names.get(&cell.number).map(|name| html!("· {} ", name));
        let step = executed.step.map(|step| html!("· <b>{}</b> ", step.name)).unwrap_or_default();
        let state = match executed.step {
            _ if !executed.has_run => html!("<span class='badge skipped'>not run</span>"),
            Some(step) if step.status.is_done() || executed.stop.is_some() => badge(step.status),
            Some(step) if step.condition_is_false => badge(step.status),
            _ => Html::default(),
        };
        let failure = executed.stop.and(executed.step).map(|step| self.failure(step));
        let outputs = html!("{}{}", page::pieces(executed.pieces), failure.unwrap_or_default());
        let failures: Vec<&Failure> = self.run.steps.iter().flat_map(|it| &it.failure).collect();
        let about = html!("{}{}{}", name.unwrap_or_default(), step, state);
        page::cell(cell.number, about, &cell.source, &failures, outputs)
    }
}
