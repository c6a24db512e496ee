//! The chart: for each op, a dot at its gain over the best peer on each shape that has one.

use lanefuse_board::Board;

use super::page::title;
use super::times;

const WIDTH: f64 = 760.0;
const MARGIN: f64 = 16.0;
/// Where the axis starts and ends.
const AXIS: [f64; 2] = [215.0, 630.0];
const ROW: f64 = 24.0;
/// From the first to the last, evenly in their logarithms.
const TICKS: [f64; 10] = [0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 64.0, 128.0, 256.0];

const STYLE: &str = "text { font: 13px sans-serif; fill: #24292f; dominant-baseline: central } \
    .title { font-size: 15px; font-weight: bold } .device { font-weight: bold } \
    .quiet { fill: #57606a } .tick { text-anchor: middle; fill: #57606a; font-size: 12px } \
    line { stroke: #e3e6ea } .even { stroke: #57606a } .span { stroke: #b6d1f2; stroke-width: 3 } \
    circle { fill: #0b5cc4; stroke: #fff } .loss { fill: #d1410c }";

fn across(gain: f64) -> f64 {
    let [least, most] = [TICKS[0], TICKS[TICKS.len() - 1]];
    AXIS[0] + (AXIS[1] - AXIS[0]) * (gain.clamp(least, most) / least).log(most / least)
}

fn text(class: &str, x: f64, y: f64, words: &str) -> String {
    let words = words.replace('&', "&amp;").replace('<', "&lt;");
    format!("<text class=\"{class}\" x=\"{x:.1}\" y=\"{y:.1}\">{words}</text>\n")
}

fn line(class: &str, [x1, x2]: [f64; 2], [y1, y2]: [f64; 2]) -> String {
    format!(
        "<line class=\"{class}\" x1=\"{x1:.1}\" x2=\"{x2:.1}\" y1=\"{y1:.1}\" y2=\"{y2:.1}\"/>\n"
    )
}

pub fn render(boards: &[Board]) -> String {
    let heading = "The best peer's time over lanefuse's, with a dot for each shape";
    let (mut body, mut y) = (text("title", MARGIN, ROW, heading), ROW);
    for board in boards {
        y += 1.5 * ROW;
        body += &panel(board, &mut y);
    }
    let height = y + ROW;
    format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{WIDTH}\" height=\"{height}\" \
         viewBox=\"0 0 {WIDTH} {height}\" role=\"img\">\n<title>{heading}</title>\n\
         <style>{STYLE}</style>\n<rect width=\"100%\" height=\"100%\" rx=\"6\" fill=\"#fff\"/>\n\
         {body}</svg>\n"
    )
}

/// Moves `y` from the panel's first row to its last.
fn panel(board: &Board, y: &mut f64) -> String {
    let (top, mut rows) = (*y, String::new());
    for (op, section) in &board.sections {
        let mut gains: Vec<_> =
            section.iter().filter_map(|it| Some(it.peer.as_ref()?.gain)).collect();
        gains.sort_by(f64::total_cmp);
        let [least, .., most] = gains[..] else { continue };
        *y += ROW;
        rows += &text("op", MARGIN, *y, &title(op));
        rows += &line("span", [least, most].map(across), [*y; 2]);
        for gain in gains {
            let (class, x) = (if gain < 1.0 { "loss" } else { "gain" }, across(gain));
            rows += &format!("<circle class=\"{class}\" cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"4.5\"/>\n");
        }
        rows +=
            &text("quiet", AXIS[1] + MARGIN, *y, &format!("{} to {}", times(least), times(most)));
    }
    let tick = |tick: f64| {
        let (class, x) = (if tick == 1.0 { "even" } else { "grid" }, across(tick));
        text("tick", x, top, &format!("{tick}x"))
            + &line(class, [x; 2], [top + ROW / 2.0, *y + ROW / 2.0])
    };
    text("device", MARGIN, top, &board.bench.device.name) + &TICKS.map(tick).concat() + &rows
}
