//! A workflow from left to right: each job stands one column beyond its furthest parent.

use maud::{Html, html};

use crate::console::reader::Reader;
use crate::console::{links, parts, words};
use crate::service::Workflow;

const BOX: (f64, f64) = (184.0, 52.0);
const PITCH: (f64, f64) = (236.0, 70.0);
const MARGIN: f64 = 20.0;
/// The width of text that fits a box, counting a wide character as two.
const LABEL_WIDTH: usize = 20;

pub fn draw(reader: &Reader, workflow: &Workflow) -> Html {
    let jobs = &workflow.jobs;
    let index_of = |name: &str| jobs.iter().position(|(job, _)| job.name == name);
    let parents: Vec<Vec<usize>> = (jobs.iter())
        .map(|(_, after)| {
            after.iter().flat_map(|after| &after.parents).filter_map(|name| index_of(name)).collect()
        })
        .collect();
    let mut by_name: Vec<usize> = (0..jobs.len()).collect();
    by_name.sort_by_key(|index| &jobs[*index].0.name);
    let places = lay_out(&parents, &by_name);
    let corners: Vec<_> =
        places.iter().map(|(column, row)| (MARGIN + column * PITCH.0, MARGIN + row * PITCH.1)).collect();
    let (right, bottom) = corners.iter().fold((0f64, 0f64), |(x, y), at| (x.max(at.0), y.max(at.1)));
    html! {
        .graph {
            svg width=(right + BOX.0 + MARGIN) height=(bottom + BOX.1 + MARGIN) {
                @for (child, (_, after)) in jobs.iter().enumerate() {
                    @for parent in &parents[child] {
                        path.edge.any[after.as_ref().is_some_and(|after| after.any)] d=(edge(corners[*parent], corners[child], &corners)) {}
                    }
                }
                @for (index, (job, _)) in jobs.iter().enumerate() {
                    @let (x, y) = corners[index];
                    @let state = match (job.paused, job.open_runs, job.recent.first()) {
                        (true, ..) => "paused",
                        (_, 0, Some(latest)) => latest,
                        (_, 0, None) => "",
                        _ => "running",
                    };
                    a href=(links::job(&job.namespace, &job.name)) aria-current=[(index == 0).then_some("true")] {
                        title { (job.name) }
                        rect x=(x) y=(y) width=(BOX.0) height=(BOX.1) rx="9" {}
                        circle.(words::tone(state)) cx=(x + 17.0) cy=(y + 19.0) r="4" {}
                        text x=(x + 29.0) y=(y + 23.0) { (shorten(&job.name)) }
                        text.faint x=(x + 29.0) y=(y + 40.0) { (parts::or_none(reader.word(state))) }
                    }
                }
            }
        }
    }
}

/// Each job's column and row. A column is centred, and ordered by where its jobs' parents stand.
fn lay_out(parents: &[Vec<usize>], order: &[usize]) -> Vec<(f64, f64)> {
    let mut depths = vec![0; parents.len()];
    for _ in parents {
        for (child, own) in parents.iter().enumerate() {
            depths[child] = own.iter().map(|parent| depths[*parent] + 1).max().unwrap_or(0);
        }
    }
    let column = |depth| order.iter().copied().filter(|index| depths[*index] == depth).collect::<Vec<_>>();
    let columns: Vec<_> = (0..parents.len()).map(column).collect();
    let tallest = columns.iter().map(Vec::len).max().unwrap_or(0);
    let mut places = vec![(0.0, 0.0); parents.len()];
    for (depth, mut column) in columns.into_iter().enumerate() {
        let pull = |job: usize| {
            parents[job].iter().map(|parent| places[*parent].1).sum::<f64>()
                / parents[job].len().max(1) as f64
        };
        column.sort_by(|a, b| pull(*a).total_cmp(&pull(*b)));
        let first_row = (tallest - column.len()) as f64 / 2.0;
        for (row, job) in column.into_iter().enumerate() {
            places[job] = (depth as f64, first_row + row as f64);
        }
    }
    places
}

/// An arrow between two boxes, by their corners. One that passes columns takes the nearest way between their boxes.
fn edge(parent: (f64, f64), child: (f64, f64), corners: &[(f64, f64)]) -> String {
    let (x0, y0) = (parent.0 + BOX.0, parent.1 + BOX.1 / 2.0);
    let (x1, y1) = (child.0 - 2.0, child.1 + BOX.1 / 2.0);
    let (gap, clearance) = (PITCH.0 - BOX.0, (PITCH.1 - BOX.1) / 2.0);
    let curve = |from: f64, to: f64| format!("c{0} 0 {0} {1} {gap} {1}", gap / 2.0, to - from);
    let tops: Vec<f64> =
        corners.iter().filter(|(x, _)| parent.0 < *x && *x < child.0).map(|(_, y)| *y).collect();
    let lanes = tops.iter().flat_map(|top| [top - clearance, top + BOX.1 + clearance]);
    let free = lanes.filter(|lane| tops.iter().all(|top| !(*top..top + BOX.1).contains(lane)));
    let detour = |lane: &f64| (lane - y0).abs() + (lane - y1).abs();
    let way = if let Some(lane) = free.min_by(|a, b| detour(a).total_cmp(&detour(b))) {
        format!("{}H{}{}", curve(y0, lane), child.0 - gap, curve(lane, y1))
    } else {
        curve(y0, y1)
    };
    format!("M{x0} {y0}{way}M{x1} {y1}l-5 -4M{x1} {y1}l-5 4")
}

fn shorten(name: &str) -> String {
    let mut width = 0;
    let overflow = name.char_indices().find(|(_, character)| {
        width += if character.len_utf8() > 2 { 2 } else { 1 };
        width > LABEL_WIDTH
    });
    overflow.map_or_else(|| name.into(), |(end, _)| format!("{}…", &name[..end]))
}
