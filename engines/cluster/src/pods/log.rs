//! Reads a container's log, each line exactly once, however often the connection breaks.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::AsyncBufReadExt;
use k8s_openapi::api::core::v1::{ContainerStatus, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::Api;
use kube::api::LogParams;
use tokio::time::{Instant, sleep, timeout};

use super::{is_over, status_of};
use crate::api::{OUTAGE, code, is_transient, retry, timed_out};

/// A stream that is idle for this long is reopened, since it may have failed silently.
const SILENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(300);

/// Passes each line, without its line break, to `each` until the container has ended or its pod is
/// gone. Waits for a container that has yet to start or restart.
pub async fn follow_log(
    pods: &Api<Pod>,
    pod: &str,
    container: &str,
    each: impl FnMut(String),
) -> kube::Result<()> {
    read(pods, pod, container, true, each).await
}

/// As [`follow_log`], but reads only the lines that exist now.
pub async fn read_log(
    pods: &Api<Pod>,
    pod: &str,
    container: &str,
    each: impl FnMut(String),
) -> kube::Result<()> {
    read(pods, pod, container, false, each).await
}

async fn read(
    pods: &Api<Pod>,
    name: &str,
    container: &str,
    follow: bool,
    mut each: impl FnMut(String),
) -> kube::Result<()> {
    let (mut cursor, mut uid, mut last_success) = (Cursor::default(), None, Instant::now());
    loop {
        let Some(pod) = retry(|| pods.get_opt(name)).await? else { return Ok(()) };
        if *uid.get_or_insert_with(|| pod.metadata.uid.clone()) != pod.metadata.uid {
            return Ok(());
        }
        // Only a read that began after the container ended is sure to be complete.
        let is_last = is_over(&pod, container) || !follow;
        let params = LogParams {
            container: Some(container.into()),
            follow: !is_last,
            timestamps: true,
            since_time: cursor.rewind(),
            ..LogParams::default()
        };
        let mut on_line = |line| {
            last_success = Instant::now();
            each(line);
        };
        let outcome = match status_of(&pod, container).is_some_and(has_log) {
            true => stream(pods, name, &params, &mut cursor, &mut on_line).await,
            false => Ok(()),
        };
        match outcome {
            Ok(()) if is_last => return Ok(()),
            Ok(()) => last_success = Instant::now(),
            // The node has removed the container, and its log with it.
            Err(error) if matches!(code(&error), Some(400 | 404)) && is_last => return Ok(()),
            Err(error) if matches!(code(&error), Some(400 | 404)) || is_transient(&error) => {
                if last_success.elapsed() > OUTAGE {
                    return Err(error);
                }
            }
            Err(error) => return Err(error),
        }
        sleep(PAUSE).await;
    }
}

/// While a container waits to restart, its node serves the log of its last run.
fn has_log(status: &ContainerStatus) -> bool {
    let last_run = status.last_state.as_ref().and_then(|last| last.terminated.as_ref());
    status.state.as_ref().is_some_and(|now| now.running.is_some() || now.terminated.is_some())
        || last_run.is_some_and(|run| run.container_id.is_some())
}

async fn stream(
    pods: &Api<Pod>,
    name: &str,
    params: &LogParams,
    cursor: &mut Cursor,
    each: &mut impl FnMut(String),
) -> kube::Result<()> {
    // A node may not even send the response headers before the first line.
    let silence = || if params.follow { Ok(()) } else { Err(timed_out()) };
    let Ok(opened) = timeout(SILENCE, pods.log_stream(name, params)).await else {
        return silence();
    };
    let mut input = std::pin::pin!(opened?);
    loop {
        let mut line = Vec::new();
        match timeout(SILENCE, input.read_until(b'\n', &mut line)).await {
            Err(_) => return silence(),
            Ok(read) => read.map_err(kube::Error::ReadEvents)?,
        };
        let is_whole = line.pop_if(|last| *last == b'\n').is_some();
        // While the container runs, an incomplete line is left for the next read.
        if is_whole || !params.follow {
            cursor.admit(&String::from_utf8_lossy(&line)).into_iter().for_each(|t| each(t.into()));
        }
        if !is_whole {
            return Ok(());
        }
    }
}

/// Tracks the latest lines by timestamp, since a stream can resume only at a whole second.
#[derive(Default)]
struct Cursor {
    /// For each timestamp: the number of lines delivered, and the number seen in the current read.
    recent: BTreeMap<Timestamp, (usize, usize)>,
}

impl Cursor {
    /// Where the next read starts. A margin of one second covers lines that are out of order.
    fn start(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.recent.last_key_value()?.0.as_second() - 1).ok()
    }

    fn rewind(&mut self) -> Option<Timestamp> {
        self.recent.values_mut().for_each(|(_, met)| *met = 0);
        self.start()
    }

    /// The text of `line`, if the line is new. A line without a timestamp is a message from the
    /// node, and not part of the log.
    fn admit<'a>(&mut self, line: &'a str) -> Option<&'a str> {
        let (time, text) = line.split_once(' ')?;
        let (given, met) = self.recent.entry(time.parse().ok()?).or_default();
        *met += 1;
        let is_new = met > given;
        *given = (*given).max(*met);
        let start = self.start()?;
        while let Some(oldest) = self.recent.first_entry().filter(|entry| *entry.key() < start) {
            oldest.remove();
        }
        is_new.then_some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wherever_a_stream_breaks_each_line_is_given_once() {
        let log = [(1.0, "a"), (4.5, "a"), (4.5, "a"), (5.1, ""), (4.9, "late"), (5.1, "b c")];
        let time = |second: f64| Timestamp::from_millisecond((second * 1e3) as i64).unwrap();
        for first in 0..=log.len() {
            for second in 0..=log.len() {
                let (mut cursor, mut given) = (Cursor::default(), Vec::new());
                for length in [first, second, log.len()] {
                    let since = cursor.rewind();
                    let served = log.iter().filter(|(at, _)| Some(time(*at)) >= since).take(length);
                    for line in served.map(|(at, text)| format!("{} {text}", time(*at))) {
                        given.extend(cursor.admit(&line).map(String::from));
                    }
                    assert_eq!(cursor.admit("unable to retrieve container logs"), None);
                }
                assert_eq!(given, log.map(|(_, text)| text), "{first} {second}");
            }
        }
    }
}
