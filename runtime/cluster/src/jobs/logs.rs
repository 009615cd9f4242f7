//! The logs of all the pods of a job, whatever their roles.

use std::collections::BTreeMap;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use kale_jobs::{Result, Status};
use kube::ResourceExt;
use tokio::task::JoinHandle;

use super::look::Look;
use super::object::Object;
use super::status::status;
use super::{RUNTIME, block_on, cannot};
use crate::pods::{StartTimeouts, follow_log, is_over};

/// How long to keep reading the log of a pod that outlives its job, such as a parameter server.
const AFTERWORD: Duration = Duration::from_secs(3);

/// Passes the lines so far to `show`, pod by pod.
pub(super) fn read(
    object: &Object,
    start_timeouts: StartTimeouts,
    show: &mut dyn FnMut(&str),
) -> Result<()> {
    let look = block_on(Look::at(object, start_timeouts))?;
    for pod in look.members.iter().filter_map(|(it, _)| object.pod_of(it, &look.pods)) {
        block_on(object.log(pod))?.iter().for_each(|line| show(line));
    }
    Ok(())
}

/// Passes all lines to `show` until the job ends. `waiting` receives the reason why the job has not
/// started.
pub(super) fn follow(
    object: Object,
    start_timeouts: StartTimeouts,
    show: &mut dyn FnMut(&str),
    waiting: &mut dyn FnMut(&str),
) -> Result<()> {
    let (sender, news) = mpsc::channel();
    let following = RUNTIME.spawn(follow_all(Arc::new(object), start_timeouts, sender));
    for item in news {
        match item {
            News::Line(line) => show(&line),
            News::Waiting(reason) => waiting(&reason),
        }
    }
    block_on(following).unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

enum News {
    Line(String),
    Waiting(String),
}

/// Follows each pod from its start until it has ended, or the job has.
async fn follow_all(
    object: Arc<Object>,
    start_timeouts: StartTimeouts,
    news: mpsc::Sender<News>,
) -> Result<()> {
    let mut streams = BTreeMap::<Option<String>, JoinHandle<kube::Result<()>>>::new();
    let last = loop {
        let look = match Look::at(&object, start_timeouts).await {
            Ok(look) => look,
            Err(error) => break Err(error),
        };
        for pod in look.members.iter().filter_map(|(it, _)| object.pod_of(it, &look.pods)) {
            let Some(mark) = object.mark(pod) else { continue };
            streams.entry(pod.uid()).or_insert_with(|| {
                let (object, pod, news) = (object.clone(), pod.clone(), news.clone());
                tokio::spawn(async move {
                    let pass_on = |line| drop(news.send(News::Line(format!("{mark}{line}"))));
                    follow_log(&object.pod_api(), &pod.name_any(), object.container(&pod), pass_on)
                        .await
                })
            });
        }
        match status(&object, &look) {
            status if status.has_ended() => break Ok(look),
            Status::Waiting(Some(reason)) => drop(news.send(News::Waiting(reason))),
            _ => {}
        }
        look.outdated(&object).await;
    };
    let ended = last.iter().flat_map(|look| &look.pods);
    let ended = ended.filter(|pod| is_over(pod, object.container(pod)));
    let (ended, deadline) =
        (Vec::from_iter(ended.map(|pod| pod.uid())), tokio::time::Instant::now() + AFTERWORD);
    let mut followed = Ok(());
    for (uid, mut stream) in streams {
        let done = match ended.contains(&uid) {
            true => Ok((&mut stream).await),
            false => tokio::time::timeout_at(deadline, &mut stream).await,
        };
        stream.abort();
        if let Ok(Ok(Err(error))) = done {
            followed = Err(cannot("follow the workers' logs")(error));
        }
    }
    last.and(followed)
}
