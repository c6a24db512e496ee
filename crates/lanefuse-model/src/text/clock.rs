//! The part of `strftime` with which chat templates tell the model the date. Times are UTC.

use std::time::{SystemTime, UNIX_EPOCH};

#[rustfmt::skip]
const MONTHS: [&str; 12] = [
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
];
/// From the weekday of 1 January 1970 on.
const WEEKDAYS: [&str; 7] =
    ["Thursday", "Friday", "Saturday", "Sunday", "Monday", "Tuesday", "Wednesday"];
const SECONDS_PER_DAY: u64 = 24 * 60 * 60;

pub fn strftime(format: &str, time: SystemTime) -> Result<String, String> {
    let seconds = time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let days = seconds / SECONDS_PER_DAY;
    let (year, month, day) = date(days);
    let (month_name, weekday) = (MONTHS[month as usize - 1], WEEKDAYS[days as usize % 7]);

    let (mut text, mut letters) = (String::new(), format.chars());
    while let Some(letter) = letters.next() {
        if letter != '%' {
            text.push(letter);
            continue;
        }
        let padded = |number: u64| format!("{number:02}");
        text += &match letters.next() {
            Some('Y') => year.to_string(),
            Some('y') => padded(year % 100),
            Some('m') => padded(month),
            Some('B') => month_name.into(),
            Some('b') => month_name[..3].into(),
            Some('d') => padded(day),
            Some('A') => weekday.into(),
            Some('a') => weekday[..3].into(),
            Some('H') => padded(seconds / 3600 % 24),
            Some('M') => padded(seconds / 60 % 60),
            Some('S') => padded(seconds % 60),
            Some('%') => "%".into(),
            _ => return Err(format!("the date format {format:?} is not supported")),
        };
    }
    Ok(text)
}

/// The year, month and day, so many days after 1 January 1970.
fn date(mut days: u64) -> (u64, u64, u64) {
    let (mut year, mut month) = (1970u64, 1);
    loop {
        let is_leap = year.is_multiple_of(if year.is_multiple_of(100) { 400 } else { 4 });
        let length = match month {
            2 => 28 + u64::from(is_leap),
            4 | 6 | 9 | 11 => 30,
            _ => 31,
        };
        if days < length {
            return (year, month, days + 1);
        }
        days -= length;
        (year, month) = if month == 12 { (year + 1, 1) } else { (year, month + 1) };
    }
}
