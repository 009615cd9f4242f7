//! chrono's dates, times and durations, to the nanosecond.

#[macro_export]
macro_rules! store_chrono {
    ($marker:ty, $chrono:ident) => {
        const _: () = {
            use ::std::prelude::rust_2024::*;
            use ::$chrono::{DateTime, Datelike, FixedOffset, NaiveDate, NaiveDateTime, NaiveTime};
            use ::$chrono::{TimeDelta, TimeZone, Timelike, Utc, Weekday};
            use $crate::__store_as as store_as;
            use $crate::value::Store;

            store_as!([] $marker; NaiveDate as i32,
                |date| date.num_days_from_ce(), NaiveDate::from_num_days_from_ce_opt);
            store_as!([] $marker; NaiveTime as (u32, u32),
                |time| (time.num_seconds_from_midnight(), time.nanosecond()),
                |(seconds, nanos)| {
                    NaiveTime::from_num_seconds_from_midnight_opt(seconds, 0)?.with_nanosecond(nanos)
                });
            store_as!([] $marker; NaiveDateTime as (NaiveDate, NaiveTime),
                |moment| (moment.date(), moment.time()), |(date, time)| Some(date.and_time(time)));
            store_as!([] $marker; Utc as (), |_| (), |()| Some(Utc));
            store_as!([] $marker; FixedOffset as i32, |it| it.local_minus_utc(), FixedOffset::east_opt);
            store_as!([Z: TimeZone<Offset: Store<$marker>>] $marker;
                DateTime<Z> as (NaiveDateTime, Z::Offset),
                |moment| (moment.naive_utc(), moment.offset().clone()),
                |(utc, offset)| Some(DateTime::from_naive_utc_and_offset(utc, offset)));
            store_as!([] $marker; TimeDelta as (i64, i32),
                |span| (span.num_seconds(), span.subsec_nanos()),
                |(seconds, nanos)| {
                    TimeDelta::try_seconds(seconds)?.checked_add(&TimeDelta::nanoseconds(nanos.into()))
                });
            store_as!([] $marker; Weekday as u8,
                |day| day.num_days_from_monday() as u8, |number| number.try_into().ok());
        };
    };
}
