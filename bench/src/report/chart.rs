//! The comparison as an SVG: a panel of bars for each measure, each on its own linear scale from zero.

use super::Results;
use super::table::{MEASURES, Measure, title};
use crate::options::SystemName;

const PANEL_WIDTH: usize = 470;
const PANEL_HEIGHT: usize = 140;
const BARS_LEFT: f64 = 85.0;
const BAR_WIDTH_MAX: f64 = 170.0;

pub fn draw(results: &Results) -> String {
    let (width, height) = (2 * PANEL_WIDTH, MEASURES.len().div_ceil(2) * PANEL_HEIGHT + 10);
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="13" fill="#1f2933">
<title>schedd and its peers</title>
<rect width="{width}" height="{height}" rx="8" fill="#fff"/>
"##
    );
    for (index, measure) in MEASURES.iter().enumerate() {
        let (left, top) = (index % 2 * PANEL_WIDTH, index / 2 * PANEL_HEIGHT);
        svg += &format!("<g transform=\"translate({left} {top})\">\n{}</g>\n", panel(results, measure));
    }
    svg + "</svg>\n"
}

fn panel(results: &Results, measure: &Measure) -> String {
    let better = if measure.higher_is_better() { "higher" } else { "lower" };
    let mut panel = format!(
        "<text x=\"16\" y=\"28\"><tspan font-weight=\"bold\">{}</tspan> <tspan fill=\"#616e7c\">({better} is better)</tspan></text>\n",
        measure.title
    );
    let longest = SystemName::ALL
        .iter()
        .filter_map(|system| measure.of(results, *system))
        .fold(f64::MIN_POSITIVE, f64::max);
    for (row, system) in SystemName::ALL.into_iter().enumerate() {
        let length =
            measure.of(results, system).map_or(0.0, |figure| (figure / longest * BAR_WIDTH_MAX).max(1.0));
        let colour = if system == SystemName::Schedd { "#2563eb" } else { "#9aa5b1" };
        let (top, baseline) = (40 + row * 23, 53 + row * 23);
        panel += &format!("<text x=\"16\" y=\"{baseline}\">{}</text>", title(system));
        panel += &format!(
            "<rect x=\"{BARS_LEFT}\" y=\"{top}\" width=\"{length:.1}\" height=\"17\" fill=\"{colour}\"/>"
        );
        panel += &format!(
            "<text x=\"{:.1}\" y=\"{baseline}\">{}</text>\n",
            BARS_LEFT + length + 6.0,
            measure.words(results, system)
        );
    }
    panel
}
