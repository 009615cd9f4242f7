//! Encodes a pod's events as log lines. The log is the only channel that reaches the user's machine
//! with every kind of store.
//!
//! People also read the log, in Kubeflow's UI or with kubectl. So a step's standard output is
//! unchanged, standard error gets a prefix, and only the other events are JSON. Kubernetes merges a
//! container's two streams in no fixed order, so the whole transcript goes to standard output.
use kale_plan::Event;

const VERSION: u32 = 2;
const BEGIN: &str = "[kale] transcript ";
const END: &str = "[kale] end";
const EVENT: &str = "[kale] ";
const STDERR: &str = "[stderr] ";

/// The directory, within a run's part of the store, that keeps each ended pod's transcript.
pub const FOLDER: &str = "transcripts";

/// Turns events into lines, which have no line break.
#[derive(Default)]
pub struct Writer {
    step: String,
}

impl Writer {
    pub fn first_line() -> String {
        format!("{BEGIN}{VERSION}")
    }

    /// The line with which a complete transcript ends.
    pub fn last_line() -> String {
        END.into()
    }

    pub fn line(&mut self, event: &Event) -> String {
        if let Event::Printed { step, text, stderr } = event
            && *step == self.step
            && let Some(line) = text.strip_suffix('\n').filter(|line| !line.contains(['\r', '\n']))
            && !line.starts_with(EVENT)
            && !line.starts_with(STDERR)
            && !is_orchestrator_s(line)
        {
            return format!("{}{line}", if *stderr { STDERR } else { "" });
        }
        note_step(&mut self.step, event);
        format!("{EVENT}{}", serde_json::to_string(event).expect("an event is plain data"))
    }
}

/// Turns the lines of a container's log back into events.
#[derive(Default)]
pub struct Reader {
    step: String,
    inside: bool,
    whole: bool,
}

impl Reader {
    /// The event in `line`, which has no line break. The lines that an orchestrator writes before
    /// and after the transcript contain no event.
    pub fn event(&mut self, line: &str) -> Option<Event> {
        if !self.inside {
            let version: u32 = line.strip_prefix(BEGIN)?.parse().ok()?;
            self.inside = version <= VERSION;
            let message = "a newer kale-rs compiled this run; upgrade to follow it".into();
            return (!self.inside).then_some(Event::Error { message });
        }
        if line == END {
            (self.inside, self.whole) = (false, true);
            return None;
        }
        if let Some(event) = line.strip_prefix(EVENT) {
            // A pod that is killed can leave half a line.
            let event = serde_json::from_str(event).ok()?;
            note_step(&mut self.step, &event);
            return Some(event);
        }
        if is_orchestrator_s(line) {
            return None;
        }
        let (text, stderr) = line.strip_prefix(STDERR).map_or((line, false), |text| (text, true));
        Some(Event::Printed { step: self.step.clone(), text: format!("{text}\n"), stderr })
    }

    /// Starts reading mid-transcript if the start is lost and `line` is an event line. A node keeps
    /// only the last megabytes of a log.
    pub fn enter_at(&mut self, line: &str) -> bool {
        let is_late = !self.inside
            && !self.whole
            && line.strip_prefix(EVENT).is_some_and(|it| it.starts_with('{'));
        self.inside |= is_late;
        is_late
    }

    pub fn is_whole(&self) -> bool {
        self.whole
    }
}

/// Whether `line` has the log format of KFP's launcher or Argo's executor. Both log to standard
/// error, so lines written before or after the program can appear amid the program's output.
fn is_orchestrator_s(line: &str) -> bool {
    let is_glog = line.starts_with(['I', 'W', 'E', 'F'])
        && line.get(1..5).is_some_and(|date| date.bytes().all(|byte| byte.is_ascii_digit()))
        && line.contains(".go:");
    let is_argo_s = (line.starts_with("time=") && line.contains(" argo=true"))
        || (line.starts_with('{') && line.contains(r#""argo":true"#));
    is_glog || is_argo_s
}

/// Plain lines belong to the step that was named last.
fn note_step(current: &mut String, event: &Event) {
    if let Event::Started { step, .. } | Event::Printed { step, .. } = event {
        current.clone_from(step);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_that_has_lost_its_start_gives_the_rest() {
        let (mut reader, event) = (Reader::default(), Event::Error { message: "late".into() });
        let line = Writer::default().line(&event);
        assert!(
            !reader.enter_at("half of a line") && reader.enter_at(&line) && !reader.enter_at(&line)
        );
        assert_eq!(reader.event(&line), Some(event));
    }

    #[test]
    fn events_come_back_exactly_whatever_is_printed() {
        let printed = |step: &str, text: &str, stderr| Event::Printed {
            step: step.into(),
            text: text.into(),
            stderr,
        };
        let events = [
            Event::Started { step: "a".into(), at: kale_core::now_millis() },
            printed("a", "plain\n", false),
            printed("a", "\n", false),
            printed("a", "warning\n", true),
            printed("a", "[kale] end\n", false),
            printed("a", "[stderr] no\n", false),
            printed("a", "50%\r100%\r\n", false),
            printed("b", "a joined step\n", false),
            printed("b", "unfinished", false),
            Event::Metric { name: "m".into(), value: Some(0.1 + 0.2) },
        ];
        let mut writer = Writer::default();
        let mut log = vec!["the launcher starts".into(), Writer::first_line()];
        log.extend(events.iter().map(|event| writer.line(event)));
        log.extend([Writer::last_line(), "the launcher ends".into()]);
        assert_eq!(log[3..6], ["plain", "", "[stderr] warning"]);

        let mut reader = Reader::default();
        let read: Vec<_> = log.iter().filter_map(|line| reader.event(line)).collect();
        assert_eq!(read, events);
        assert!(reader.is_whole());
    }

    #[test]
    fn an_orchestrator_s_lines_are_no_output_unless_the_step_prints_them() {
        for line in [
            "I1225 17:15:45.702967      15 launcher_v2.go:867] Executing uploadOutputArtifacts",
            r#"time=2026-12-25T17:15:46.409Z level=INFO msg="sub-process exited" argo=true"#,
            r#"{"argo":true,"level":"info","msg":"capturing logs"}"#,
        ] {
            let mut reader = Reader::default();
            reader.event(&Writer::first_line());
            assert_eq!(reader.event(line), None);
            let printed =
                Event::Printed { step: "".into(), text: format!("{line}\n"), stderr: false };
            assert_eq!(reader.event(&Writer::default().line(&printed)), Some(printed));
        }
    }

    #[test]
    fn a_newer_version_is_refused() {
        let event = Reader::default().event("[kale] transcript 3");
        assert!(matches!(event, Some(Event::Error { message }) if message.contains("newer")));
    }
}
