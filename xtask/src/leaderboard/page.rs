//! The leaderboard as Markdown.

use lanefuse_board::{Bench, Board, Regret, Row, Sections};

use super::{digits, times};

pub fn render(boards: &[Board], notes: &[String]) -> String {
    let devices: String =
        boards.iter().zip(notes).map(|(board, notes)| device(board, notes)).collect();
    format!("{}{devices}", include_str!("introduction.md"))
}

fn device(Board { bench, sections, awkward }: &Board, notes: &str) -> String {
    let Bench { device, read_gb_per_s: read, copy_gb_per_s: copy, launch_us, .. } = bench;
    let mut text = format!("\n## {}\n\n", escaped(&device.name));
    text += &format!("{}. It read {read:.0} GB/s and copied {copy:.0} GB/s", escaped(&device.key));
    if *launch_us > 0.0 {
        text += &format!(", and an empty kernel in a graph took {} µs", digits(*launch_us));
    }
    text += &format!(".\n\n{notes}");

    for (op, rows) in sections {
        text += &format!("\n### {}\n\n", title(op));
        text += "| shape | baseline µs | best variant | µs | speed-up | bound by | share of the floor \
                 | best peer | its µs | gain |\n|---|--:|---|--:|--:|---|--:|---|--:|--:|\n";
        text.extend(rows.iter().map(line));
        if op.contains('+') {
            text += &gains_over_short_intervals(rows);
        }
    }

    if !awkward.is_empty() {
        text += &awkward_shapes(awkward);
    }
    text += "\n### Regret\n\n| op | unseen shapes | geometric mean | worst |\n|---|--:|--:|--:|\n";
    for Regret { op, shapes, mean, worst } in &bench.regret {
        text += &format!("| {} | {shapes} | {mean:.3} | {worst:.3} |\n", title(op));
    }
    text
}

fn awkward_shapes(sections: &Sections) -> String {
    let mut text = String::from(
        "\n### Awkward shapes\n\n| op | shape | variant | µs | share of the floor |\n|---|---|---|--:|--:|\n",
    );
    for (op, rows) in sections {
        for Row { shape, floor_us, chosen, .. } in rows {
            let (time, share) = (digits(chosen.time_us), 100.0 * floor_us / chosen.time_us);
            text += &format!(
                "| {} | {} | `{}` | {time} | {share:.0}% |\n",
                title(op),
                escaped(shape),
                chosen.variant
            );
        }
    }
    text
}

/// As ops are named in the rest of the docs.
pub fn title(op: &str) -> String {
    op.replace('-', "_").replace('+', " + ")
}

fn line(Row { shape, floor_us, baseline_us, best, chosen, peer }: &Row) -> String {
    let mut time = digits(best.time_us);
    if chosen.variant != best.variant {
        time += &format!(" ({})", digits(chosen.time_us));
    }
    let share = match &*best.bound {
        "launch" => String::new(),
        _ => format!("{:.0}%", 100.0 * floor_us / best.time_us),
    };
    let peer = peer.as_ref().map(|it| [escaped(&it.name), digits(it.time_us), times(it.gain)]);
    let (variant, speed_up) = (format!("`{}`", best.variant), times(baseline_us / best.time_us));
    let ours =
        [escaped(shape), digits(*baseline_us), variant, time, speed_up, best.bound.clone(), share];
    format!("| {} | {} |\n", ours.join(" | "), peer.unwrap_or_default().join(" | "))
}

/// Scalar loads with a checkpoint every four steps are how such kernels are usually written.
fn gains_over_short_intervals(rows: &[Row]) -> String {
    let gain = |row: &Row| {
        let usual = rows.iter().find(|it| it.shape == format!("{} n=4", row.shape))?;
        Some(format!("- {} on {}\n", times(usual.baseline_us / row.chosen.time_us), row.shape))
    };
    match rows.iter().filter_map(gain).collect::<String>() {
        gains if gains.is_empty() => gains,
        gains => {
            format!("\nOver the scalar baseline at an interval of 4, the defaults gain:\n\n{gains}")
        }
    }
}

fn escaped(text: &str) -> String {
    text.replace('|', "\\|").replace('<', "&lt;")
}
