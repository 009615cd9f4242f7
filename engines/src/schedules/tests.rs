use jiff::Timestamp;

use super::*;
use crate::kfp::periods::{Period, periods};

fn cron(text: &str) -> Cron {
    text.parse().unwrap()
}

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn request(text: &str, zone: &str, kfp_zone: &str) -> Request {
    let [zone, kfp_zone] = [zone, kfp_zone].map(|name| name.parse().unwrap());
    let (name, cron) = ("nb".into(), cron(text));
    Request { name, cron, zone, kfp_zone, may_overlap: false, replaces: None }
}

#[test]
fn engines_get_only_numbers_that_they_all_read_alike() {
    for (given, sent) in [
        (" 0\t2 * * * ", "0 2 * * *"),
        ("@weekly", "0 0 * * 0"),
        ("@HOURLY", "0 * * * *"),
        ("30 4 * * 7", "30 4 * * 0"),
        ("0 9 ? jan,JUL mon-fri", "0 9 * 1,7 1-5"),
        ("0 0 * * 5-7", "0 0 * * 0,5-6"),
        ("0 0 * * SAT-SUN", "0 0 * * 0,6"),
        ("*/15 0/6 * * *", "*/15 */6 * * *"),
        ("5/20 * * */3 *", "5,25,45 * * */3 *"),
        ("0 0 */10 * 1", "0 0 1,11,21,31 * 1"),
        ("0 0 1-31 * 1", "0 0 * * *"),
        ("0 0 29 2 *", "0 0 29 2 *"),
    ] {
        assert_eq!(cron(given).to_string(), sent, "{given}");
        assert_eq!(cron(sent), cron(given), "{given}");
    }
}

#[test]
fn what_no_engine_would_run_as_written_is_refused() {
    let long = "1,".repeat(200);
    for (given, cause) in [
        ("", "fields is 0"),
        ("0 0 2 * * *", "fields is 6"),
        ("CRON_TZ=UTC 0 2 * * *", "--timezone"),
        ("@every 1h", "the macros are"),
        ("@reboot", "not a schedule"),
        ("@fortnightly", "not a schedule"),
        ("60 * * * *", "not a schedule"),
        ("*/0 * * * *", "not a schedule"),
        ("0 0 * * 8", "not a schedule"),
        ("0 0 * * {{x}}", "not a schedule"),
        ("0 0 * ö ß", "not a schedule"),
        ("0 0 L * *", "do not support"),
        ("0 0 15W * *", "do not support"),
        ("0 0 * * 1#2", "do not support"),
        ("0 0 * * 5L", "do not support"),
        ("0 0 1 * +1", "do not support"),
        ("0 0 30 2 *", "no year"),
        (&long, "at most 200"),
    ] {
        let error = given.parse::<Cron>().expect_err(given).to_string();
        assert!(error.contains(cause), "{given}: {error}");
    }
}

#[test]
fn clock_changes_skip_and_repeat_a_start_and_are_announced() {
    let zone: Zone = "europe/berlin".parse().unwrap();
    assert_eq!(zone.name, "Europe/Berlin");
    let next = |text: &str, after: &str| {
        Vec::from_iter(cron(text).after(time(after), &zone.rules).take(2).map(|it| zone.show(it)))
    };
    let spring = next("0 2 * * *", "2027-03-26T12:00Z");
    assert_eq!(spring, ["Sat 2027-03-27 02:00 CET", "Mon 2027-03-29 02:00 CEST"]);
    let autumn = next("0 2 * * *", "2027-10-30T12:00Z");
    assert_eq!(autumn, ["Sun 2027-10-31 02:00 CEST", "Sun 2027-10-31 02:00 CET"]);
    let either = next("0 0 13 * 5", "2027-01-09T12:00Z");
    assert_eq!(either, ["Wed 2027-01-13 00:00 CET", "Fri 2027-01-15 00:00 CET"]);

    let warning = |text| cron(text).clock_warning(time("2027-01-01T00:00Z"), &zone.rules);
    assert!(warning("0 2 * * *").unwrap().contains("02:00 on 2027-03-28"));
    assert_eq!(["0 3 * * *", "0 * * * *", "0 2 * * 1"].map(warning), [None, None, None]);
    let error = "new york".parse::<Zone>().unwrap_err().to_string();
    assert!(error.contains("America/New_York"), "{error}");
}

#[test]
fn kfp_s_periods_have_exactly_the_starts_of_the_user_s_zone() {
    let (now, end) = (time("2027-01-01T00:00Z"), time("2029-12-01T00:00Z"));
    let zones = "UTC Europe/Berlin America/Los_Angeles Asia/Kolkata Australia/Lord_Howe";
    let crons = ["0 2 * * *", "30 0,23 * * *", "15 1 * * 1", "0 23 * * 5,6", "0 0 15 */3 *"];
    for zone in zones.split(' ') {
        for (text, server) in crons.iter().flat_map(|it| [(it, "UTC"), (it, "Asia/Tokyo")]) {
            let request = request(text, zone, server);
            let starts = |Period { after, until, cron }: &Period| {
                let times = cron.after(after.unwrap_or(now), &request.kfp_zone.rules);
                Vec::from_iter(times.take_while(|&it| it <= until.unwrap_or(end).min(end)))
            };
            let on_kfp = Vec::from_iter(periods(&request, now).unwrap().iter().flat_map(starts));
            let wanted = request.cron.after(now, &request.zone.rules).take_while(|&it| it <= end);
            assert!(on_kfp == Vec::from_iter(wanted), "{text} in {zone} on {server}");
        }
    }
}

#[test]
fn kfp_gets_few_periods_and_never_an_approximation() {
    let count = |text, zone, server| {
        periods(&request(text, zone, server), time("2027-01-01T00:00Z")).map(|all| all.len())
    };
    assert_eq!(count("0 2 * * *", "Europe/Berlin", "UTC").unwrap(), 7);
    assert_eq!(count("*/5 * * * *", "Europe/Berlin", "UTC").unwrap(), 1);
    assert_eq!(count("0 0 1 * *", "Europe/Berlin", "Europe/Paris").unwrap(), 1);
    for (text, zone) in [
        ("0 0 1 * *", "Asia/Tokyo"),
        ("0 0 * 6 1", "Asia/Tokyo"),
        ("0 9-17 * * 1-5", "America/Los_Angeles"),
        ("0,30 9 * * *", "Asia/Kolkata"),
    ] {
        let error = count(text, zone, "UTC").unwrap_err().to_string();
        assert!(error.contains("--timezone UTC"), "{error}");
    }
}

#[test]
fn a_summary_fits_kfp_s_description_and_cannot_name_a_path() {
    let mut request = request("0,20,45 9-17 * * 1-5", "America/Argentina/Buenos_Aires", "UTC");
    request.name = "n".repeat(LONGEST_NAME);
    let summary = Summary::new(&request, &"b".repeat(80));
    assert!(summary.to_text().len() <= 255, "{}", summary.to_text().len());
    assert_eq!(summary.name(), request.name);
    assert_eq!(Summary::parse(&summary.to_text()).as_ref(), Some(&summary));
    assert_eq!(Summary::parse(&summary.to_text().replace(&summary.id, "../x")), None);
    assert_eq!(Summary::parse("a nightly run"), None);
}
