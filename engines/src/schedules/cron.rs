//! Cron expressions.
//!
//! The engines' parsers differ in names, macros, the number of Sunday and the meaning of `*/N` among
//! days. So an expression is parsed here, and engines get only numbers that they all read alike.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use croner::CronComponent;
use croner::parser::CronParser;
use jiff::civil::{Date, DateTime};
use jiff::tz::{AmbiguousOffset, TimeZone};
use jiff::{Timestamp, ToSpan};

use crate::{Error, Result};

const LONGEST_TEXT: usize = 200;
/// The engines stop looking for the next start after five years.
const SEARCHED_DAYS: usize = 5 * 366;
const DAY: i32 = 24 * 60;

type Field = BTreeSet<i32>;

#[derive(Clone, Debug, PartialEq)]
pub struct Cron {
    minutes: Field,
    hours: Field,
    /// The days of the month, if they are restricted.
    days: Option<Field>,
    months: Field,
    /// The days of the week from 0 for Sunday, if they are restricted.
    weekdays: Option<Field>,
}

impl FromStr for Cron {
    type Err = Error;

    fn from_str(text: &str) -> Result<Cron> {
        if text.len() > LONGEST_TEXT {
            return Err(Error::new(format!("a cron expression has at most {LONGEST_TEXT} bytes")));
        }
        let invalid = |cause: &str| {
            Error::new(format!(
                "{text:?} is not a schedule: {cause}; give the five fields MINUTE HOUR DAY MONTH \
                 WEEKDAY in quotes, as in \"0 2 * * *\" for 02:00 each day"
            ))
        };
        match text.split_whitespace().count() {
            _ if text.contains("TZ=") => return Err(invalid("its zone belongs in --timezone")),
            1 if text.contains('@') => {}
            5 => {}
            _ if text.contains('@') => {
                return Err(invalid(
                    "the macros are @hourly, @daily, @weekly, @monthly and @yearly",
                ));
            }
            count => return Err(invalid(&format!("the number of its fields is {count}"))),
        }
        let parsed = CronParser::builder().sloppy_ranges(true).build().parse(text);
        let pattern = parsed.map_err(|it| invalid(it.to_string().trim_end_matches('.')))?.pattern;
        if pattern.days.has_modifiers()
            || pattern.days_of_week.has_modifiers()
            || pattern.matches_dom_and_dow()
        {
            return Err(invalid("the engines do not support L, W, # or +"));
        }
        let field = |it: &CronComponent| Field::from_iter(it.values().into_iter().map(i32::from));
        let mut days = (!pattern.is_dom_wildcard()).then(|| field(&pattern.days));
        let mut weekdays = (!pattern.is_dow_wildcard()).then(|| field(&pattern.days_of_week));
        // A day needs to match only one of two restricted fields.
        let has = |field: &Option<Field>, count| field.as_ref().is_some_and(|it| it.len() == count);
        if has(&days, 31) || has(&weekdays, 7) {
            (days, weekdays) = (None, None);
        }
        let [minutes, hours, months] =
            [&pattern.minutes, &pattern.hours, &pattern.months].map(field);
        let cron = Cron { minutes, hours, days, months, weekdays };
        let never = cron.local_times(Date::constant(2000, 1, 1)).next().is_none();
        if never { Err(invalid("no year has such a date")) } else { Ok(cron) }
    }
}

impl Cron {
    fn is_due_on(&self, date: Date) -> bool {
        let by_day = self.days.as_ref().map(|it| it.contains(&date.day().into()));
        let weekday = date.weekday().to_sunday_zero_offset().into();
        let by_weekday = self.weekdays.as_ref().map(|it| it.contains(&weekday));
        self.months.contains(&date.month().into())
            && by_day.into_iter().chain(by_weekday).reduce(|a, b| a || b).unwrap_or(true)
    }

    /// The starts within a day, in minutes after midnight.
    fn times_of_day(&self) -> impl Iterator<Item = i32> {
        self.hours.iter().flat_map(|hour| self.minutes.iter().map(move |it| hour * 60 + it))
    }

    fn times_on(&self, date: Date) -> impl Iterator<Item = DateTime> {
        self.times_of_day().map(move |it| date.at((it / 60) as i8, (it % 60) as i8, 0, 0))
    }

    fn dates(&self, first: Date) -> impl Iterator<Item = Date> {
        first.series(1.day()).take(SEARCHED_DAYS).filter(|&date| self.is_due_on(date))
    }

    fn local_times(&self, first: Date) -> impl Iterator<Item = DateTime> {
        self.dates(first).flat_map(|date| self.times_on(date))
    }

    /// The starts after `time`. As on every engine, a time that a clock change skips has no start,
    /// and a time that it repeats has two.
    pub fn after(&self, time: Timestamp, zone: &TimeZone) -> impl Iterator<Item = Timestamp> {
        let instants = move |local: DateTime| {
            let offsets = match zone.to_ambiguous_timestamp(local).offset() {
                AmbiguousOffset::Unambiguous { offset } => vec![offset],
                AmbiguousOffset::Gap { .. } => vec![],
                AmbiguousOffset::Fold { before, after } => vec![before, after],
            };
            offsets.into_iter().filter_map(move |offset| offset.to_timestamp(local).ok())
        };
        let of_day = move |date| BTreeSet::from_iter(self.times_on(date).flat_map(instants));
        self.dates(zone.to_datetime(time).date()).flat_map(of_day).filter(move |&it| it > time)
    }

    /// A warning, if a clock change within a year of `now` skips or repeats a start.
    pub fn clock_warning(&self, now: Timestamp, zone: &TimeZone) -> Option<String> {
        let today = zone.to_datetime(now).date();
        let last = today.saturating_add(1.year());
        let mut times = self.local_times(today).take_while(|it| it.date() <= last);
        (self.hours.len() < 24).then_some(())?;
        times.find_map(|local| {
            let effect = match zone.to_ambiguous_timestamp(local).offset() {
                AmbiguousOffset::Unambiguous { .. } => return None,
                AmbiguousOffset::Gap { .. } => "skip that time, so no run starts",
                AmbiguousOffset::Fold { .. } => "repeat that time, so two runs may start",
            };
            Some(format!(
                "a run is due at {}, but the clocks {effect}; to avoid that, choose another hour \
                 or `--timezone UTC`",
                local.strftime("%H:%M on %Y-%m-%d")
            ))
        })
    }

    /// The same starts on a clock that is `minutes` ahead, if one expression can describe them.
    pub(crate) fn shifted(&self, minutes: i32) -> Option<Cron> {
        let times = Vec::from_iter(self.times_of_day().map(|it| it + minutes));
        let part = |of: fn(i32) -> i32| Field::from_iter(times.iter().map(|&it| of(it)));
        let (hours, minutes) = (part(|it| it.rem_euclid(DAY) / 60), part(|it| it.rem_euclid(60)));
        (hours.len() * minutes.len() == times.len()).then_some(())?;
        let mut shifted = Cron { hours, minutes, ..self.clone() };
        let is_daily = self.days.is_none() && self.weekdays.is_none() && self.months.len() == 12;
        let days = match Vec::from_iter(part(|it| it.div_euclid(DAY)))[..] {
            _ if is_daily => return Some(shifted),
            [0] => return Some(shifted),
            [days] => days,
            _ => return None,
        };
        // A start must not move to another month, unless the month does not matter.
        let is_in_every_month = |day| (1..=28).contains(&day);
        let stays = |&day: &i32| is_in_every_month(day) && is_in_every_month(day + days);
        let names_days_only = self.days.is_some() && self.weekdays.is_none();
        (self.days.iter().flatten().all(stays) && (names_days_only || self.months.len() == 12))
            .then_some(())?;
        shifted.days = self.days.as_ref().map(|all| all.iter().map(|it| it + days).collect());
        let moved = |all: &Field| all.iter().map(|it| (it + days).rem_euclid(7)).collect();
        shifted.weekdays = self.weekdays.as_ref().map(moved);
        Some(shifted)
    }
}

/// Five fields, with numbers only.
impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [days, weekdays] = [&self.days, &self.weekdays].map(|it| it.as_ref().map(list));
        let fields = [
            stepped(&self.minutes, 0..=59),
            stepped(&self.hours, 0..=23),
            days.unwrap_or("*".into()),
            stepped(&self.months, 1..=12),
            weekdays.unwrap_or("*".into()),
        ];
        f.write_str(&fields.join(" "))
    }
}

fn stepped(field: &Field, all: RangeInclusive<i32>) -> String {
    let step = field.iter().nth(1).map(|second| (second - all.start()) as usize);
    match step.filter(|&step| all.step_by(step).eq(field.iter().copied())) {
        Some(1) => "*".into(),
        Some(step) if field.len() > 2 => format!("*/{step}"),
        _ => list(field),
    }
}

fn list(field: &Field) -> String {
    let values = Vec::from_iter(field.iter().copied());
    let ranges = values.chunk_by(|a, b| a + 1 == *b).map(|range| match range {
        [first, .., last] => format!("{first}-{last}"),
        _ => range[0].to_string(),
    });
    Vec::from_iter(ranges).join(",")
}
