//! Translates a schedule to the one time zone that a KFP server has.
//!
//! KFP's cron parser has no time zones. But a recurring run has a start and an end, so each period
//! between two clock changes gets a recurring run of its own.

use jiff::{SignedDuration, Timestamp};

use crate::schedules::{Cron, Request};
use crate::{Error, Result};

/// How far ahead clock changes are followed. The last period never ends.
const HORIZON: SignedDuration = SignedDuration::from_hours(3 * 365 * 24);

#[derive(Debug)]
pub(crate) struct Period {
    /// The period has the starts after this time.
    pub after: Option<Timestamp>,
    /// The period has the starts up to and including this time.
    pub until: Option<Timestamp>,
    /// The starts on the server's clock.
    pub cron: Cron,
}

pub(crate) fn periods(request: &Request, now: Timestamp) -> Result<Vec<Period>> {
    let Request { cron, zone, kfp_zone, .. } = request;
    let mut changes = vec![now];
    for rules in [&zone.rules, &kfp_zone.rules] {
        let times = rules.following(now).map(|change| change.timestamp());
        changes.extend(times.take_while(|&time| time < now + HORIZON));
    }
    changes.sort();
    let mut periods = Vec::<Period>::new();
    for time in changes {
        let [own, server] = [zone, kfp_zone].map(|it| it.rules.to_offset(time).seconds());
        let cron = cron.shifted((server - own) / 60).ok_or_else(|| {
            Error::new(format!(
                "Kubeflow Pipelines reads cron expressions in {server}, and no expression there \
                 has the starts of \"{cron}\" in {own}; write the schedule for `--timezone \
                 {server}`, or use `--on argo`",
                server = kfp_zone.name,
                own = zone.name
            ))
        })?;
        let boundary = Some(time - SignedDuration::from_secs(1));
        match periods.last_mut() {
            None => periods.push(Period { after: None, until: None, cron }),
            Some(last) if last.cron == cron => {}
            Some(last) => {
                last.until = boundary;
                periods.push(Period { after: boundary, until: None, cron });
            }
        }
    }
    Ok(periods)
}
