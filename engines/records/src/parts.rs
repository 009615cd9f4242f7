//! The parts of a `foreach` or `when` step in a record.

use kale_plan::lifted::{numbered, planned};
use kale_plan::{KeptFile, Part, Plan, Step};

use super::{Record, Shown, StepRecord, StepStatus};

impl Record {
    /// The step or the part with this [label](Part::label).
    pub fn part(&self, label: &str) -> Option<&StepRecord> {
        let (name, part) = Part::of(label);
        let step = self.steps.iter().find(|step| step.name == name)?;
        match part {
            Part::Split | Part::Condition => step.head.as_deref(),
            Part::Element(index) => step.instances.as_ref()?.get(index?),
            Part::Last => Some(step),
        }
    }

    /// A key that sorts labels in notebook order.
    pub fn position(&self, label: &str) -> (usize, Part) {
        let (name, part) = Part::of(label);
        (self.steps.iter().position(|step| step.name == name).unwrap_or(usize::MAX), part)
    }

    /// The labels of what `task` runs. For an element whose index is not known, that is its step.
    pub fn labels(&self, task: &str) -> Vec<String> {
        let (elements, index) = planned(task);
        let mut labels = Vec::new();
        for step in &self.steps {
            let own = step.head.as_deref().into_iter().chain([step]).filter(|it| it.task == task);
            labels.extend(own.map(|it| it.name.clone()));
            if step.element_task.as_deref() == Some(elements) {
                labels
                    .push(index.map_or(Part::Last, |it| Part::Element(Some(it))).label(&step.name));
            }
        }
        labels
    }

    /// The step to which a failure of `task` outside any cell is attributed.
    pub fn first_step(&self, task: &str) -> Option<String> {
        self.labels(task).into_iter().next()
    }

    /// The run's files and models in notebook order. A path may come from several steps.
    pub fn kept_files(&self) -> Vec<&KeptFile> {
        let mut files = self.file_changes();
        files.retain(|file| !file.is_removed);
        files
    }

    /// Like [`Record::kept_files`], with the removals among them.
    pub fn file_changes(&self) -> Vec<&KeptFile> {
        let mut files = Vec::from_iter(&self.files);
        files.sort_by_cached_key(|file| self.position(&file.step));
        files
    }
}

impl StepRecord {
    pub(super) fn new(plan: &Plan, step: &Step) -> StepRecord {
        let task =
            |part: Part| plan.tasks.iter().find(|it| it.steps.contains(&part.label(&step.name)));
        let of_part = |part: Part| StepRecord {
            name: part.label(&step.name),
            task: task(part).map(|task| task.name.clone()).unwrap_or_default(),
            ..StepRecord::default()
        };
        let parts = [Part::Split, Part::Condition, Part::Element(None), Part::Last];
        let element_task = task(Part::Element(None)).map(|task| task.name.clone());
        StepRecord {
            joined_with: step.joined_with.clone(),
            cells: step.cells.clone(),
            needs: step.needs.clone(),
            starts_jobs: parts.into_iter().filter_map(task).any(|task| task.starts_jobs),
            control: step.control,
            head: step.control.map(|control| of_part(control.head()).into()),
            instances: element_task.as_ref().map(|_| Vec::new()),
            element_task,
            ..of_part(Part::Last)
        }
    }

    /// The step's head, its elements and the step itself, in notebook order.
    pub fn parts(&self) -> impl Iterator<Item = &StepRecord> + Clone {
        self.earlier_parts().chain([self])
    }

    /// The step's head and its elements.
    pub fn earlier_parts(&self) -> impl Iterator<Item = &StepRecord> + Clone {
        self.head.as_deref().into_iter().chain(self.instances.iter().flatten())
    }

    pub(super) fn earlier_parts_mut(&mut self) -> impl Iterator<Item = &mut StepRecord> {
        self.head.as_deref_mut().into_iter().chain(self.instances.iter_mut().flatten())
    }

    /// Counts the elements of a `foreach` step, as in `5 elements, 1 failed`.
    pub fn elements(&self) -> Option<String> {
        let is_listed = self.head.as_ref()?.status.is_done();
        let instances = self.instances.as_ref().filter(|_| is_listed)?;
        let mut text =
            format!("{} element{}", instances.len(), if instances.len() == 1 { "" } else { "s" });
        use StepStatus::{Cached, Cancelled, Failed, Skipped};
        for status in [Cached, Failed, Cancelled, Skipped] {
            let count = instances.iter().filter(|it| it.status == status).count();
            text.extend((count > 0).then(|| format!(", {count} {status}")));
        }
        Some(text)
    }

    /// What all parts have printed and shown, as in a kernel.
    pub fn all_shown(&self) -> Shown {
        let mut all = Shown::default();
        for Shown { stdout, stderr, outputs, .. } in self.parts().map(|part| &part.shown) {
            all.stdout.append(stdout);
            all.stderr.append(stderr);
            all.outputs.extend_from_slice(outputs);
        }
        all
    }

    /// Makes sure that the step has `count` elements. On a cluster, an element's events may come
    /// before the news of their number.
    pub(super) fn expect_elements(&mut self, count: usize) {
        let (Some(instances), Some(task)) = (&mut self.instances, &self.element_task) else {
            return;
        };
        let new = (instances.len()..count.min(kale_plan::lifted::MOST_ELEMENTS)).map(|index| {
            let (name, task) =
                (Part::Element(Some(index)).label(&self.name), numbered(task, index));
            StepRecord { name, task, ..StepRecord::default() }
        });
        instances.extend(new);
    }

    /// Changes the status of a part, and brings the whole step into line with it.
    pub(super) fn change_part(&mut self, part: Part, change: impl FnOnce(&mut StepRecord)) {
        let Some(changed) = self.part_mut(part) else { return };
        let before = changed.status;
        change(changed);
        let (status, started, seconds) = (changed.status, changed.started, changed.seconds);
        let Some(first) = self.head.as_ref().map(|head| head.started) else { return };
        if status == before {
            return;
        }
        let has_ended = status != StepStatus::Running;
        if has_ended && (part == Part::Last || !self.is_settled()) {
            let wait =
                started.zip(first).map(|(own, first)| own.duration_since(first).as_secs_f64());
            (self.started, self.seconds) =
                (first.or(started), wait.unwrap_or(0.0).max(0.0) + seconds);
        }
        if part == Part::Last {
            let has_run = self.instances.iter().flatten().any(|it| it.attempts > 0);
            if status == StepStatus::Cached && has_run {
                self.status = StepStatus::Succeeded;
            }
        } else if status == StepStatus::Failed || !self.is_settled() {
            let may_have_failed = [status, self.status].contains(&StepStatus::Failed);
            let failure = self
                .earlier_parts()
                .take_while(|_| may_have_failed)
                .find_map(|it| it.failure.clone());
            self.failure = failure;
            self.status =
                if self.failure.is_some() { StepStatus::Failed } else { StepStatus::Running };
            self.started = first;
        }
    }

    /// Whether the last part has been heard of. A late event of an element then changes nothing.
    fn is_settled(&self) -> bool {
        self.attempts > 0 || self.status.is_done() || self.condition_is_false
    }

    fn part_mut(&mut self, part: Part) -> Option<&mut StepRecord> {
        match part {
            Part::Split | Part::Condition => self.head.as_deref_mut(),
            Part::Element(index) => {
                self.expect_elements(index?.saturating_add(1));
                self.instances.as_mut()?.get_mut(index?)
            }
            Part::Last => Some(self),
        }
    }
}
