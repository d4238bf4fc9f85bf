//! A picture of a trial: faults by family, who led, and how late each scheduled run started.

use std::collections::HashMap;

use maud::{Html, html};

use crate::evidence::{Evidence, Family, Ms, State};

const FAMILIES: [(Family, &str); 7] = [
    (Family::Process, "#d55e00"),
    (Family::Network, "#e69f00"),
    (Family::Clock, "#cc79a7"),
    (Family::Disk, "#8c564b"),
    (Family::Worker, "#009e73"),
    (Family::Operations, "#56b4e9"),
    (Family::Machine, "#999999"),
];
const MARGIN: Ms = 90;
const ROW: Ms = 18;
/// The height of a tenfold rise in lateness.
const DECADE: Ms = 40;
const DECADES: [&str; 6] = ["1 ms", "10 ms", "100 ms", "1 s", "10 s", "100 s"];

struct Picture<'a> {
    evidence: &'a Evidence,
    width: Ms,
    nodes: Vec<u64>,
}

/// The trial as SVG, under this title.
pub fn draw(evidence: &Evidence, title: &str) -> String {
    let seconds = (evidence.setup.ended - evidence.setup.began) / 1000;
    let mut nodes: Vec<u64> = evidence.leaders.iter().map(|leader| leader.node).collect();
    nodes.sort_unstable();
    nodes.dedup();
    let picture = Picture { evidence, width: (seconds * 12).max(1100), nodes };
    let floor = row(FAMILIES.len() + picture.nodes.len() + 1) + DECADE * (DECADES.len() as Ms - 1);
    let svg = html! {
        svg xmlns="http://www.w3.org/2000/svg" width=(picture.width + 2 * MARGIN) height=(floor + 50)
            font-family="sans-serif" font-size="11" {
            rect width="100%" height="100%" fill="white" {}
            text x=(MARGIN) y="20" font-size="13" { (title) }
            (picture.faults(floor)) (picture.leaders()) (picture.lateness(floor))
            @for second in (0..=seconds).step_by(10) {
                text x=(picture.x(evidence.setup.began + second * 1000)) y=(floor + 18) { (second) " s" }
            }
            text x=(MARGIN) y=(floor + 38) {
                "Dots: from an instant to its first handler. Red: missed. Grey: skipped. Pale bars: faults without proof."
            }
        }
    };
    svg.into_string()
}

fn row(number: usize) -> Ms {
    34 + ROW * number as Ms
}

impl Picture<'_> {
    fn x(&self, at: Ms) -> Ms {
        let (began, ended) = (self.evidence.setup.began, self.evidence.setup.ended);
        MARGIN + (at.clamp(began, ended) - began) * self.width / (ended - began).max(1)
    }

    fn faults(&self, floor: Ms) -> Html {
        html! {
            @for (number, (family, colour)) in FAMILIES.into_iter().enumerate() {
                text x="8" y=(row(number) + 12) { (format!("{family:?}").to_lowercase()) }
                @for fault in self.evidence.faults.iter().filter(|fault| fault.kind.family() == family) {
                    @let (x, y) = (self.x(fault.from), row(number));
                    @let width = (self.x(fault.until) - x).max(2);
                    rect x=(x) y=(y) width=(width) height=(floor - y) fill=(colour) opacity="0.07" {}
                    rect x=(x) y=(y) width=(width) height=(ROW - 3) fill=(colour)
                        opacity=(if fault.proof.is_some() { "0.7" } else { "0.2" }) {
                        title { (fault.kind.name()) ": " (fault.proof.as_deref().unwrap_or("no proof")) }
                    }
                    @if family != Family::Machine { text x=(x + 2) y=(y + 11) font-size="9" { (fault.kind.name()) } }
                }
            }
        }
    }

    fn leaders(&self) -> Html {
        let leaders = &self.evidence.leaders;
        let ends = || leaders.iter().skip(1).map(|next| next.at).chain([self.evidence.setup.ended]);
        html! {
            @for (number, node) in self.nodes.iter().enumerate() {
                @let y = row(FAMILIES.len() + number);
                text x="8" y=(y + 12) { "node " (node) " leads" }
                @for (leader, end) in leaders.iter().zip(ends()).filter(|(leader, _)| leader.node == *node) {
                    rect x=(self.x(leader.at)) y=(y + 4) width=((self.x(end) - self.x(leader.at)).max(1))
                        height="8" fill="#0072b2" { title { "term " (leader.term) } }
                }
            }
        }
    }

    fn lateness(&self, floor: Ms) -> Html {
        let mut starts: HashMap<u64, Ms> = HashMap::new();
        for handler in &self.evidence.handlers {
            starts
                .entry(handler.run)
                .and_modify(|at| *at = handler.started.min(*at))
                .or_insert(handler.started);
        }
        let y = |late: Ms| floor - ((late.clamp(1, 100_000) as f64).log10() * DECADE as f64) as Ms;
        html! {
            @for (power, label) in (0..).zip(DECADES) {
                text x="8" y=(floor - power * DECADE + 4) { (label) " late" }
                rect x=(MARGIN) y=(floor - power * DECADE) width=(self.width) height="1" fill="#dddddd" {}
            }
            @for run in self.evidence.runs().iter().filter(|run| run.is_scheduled()) {
                @let colour = match run.state { State::Missed => "#d00000", State::Skipped => "#bbbbbb", _ => "#222222" };
                @let at = starts.get(&run.id).copied().unwrap_or(run.opened);
                circle cx=(self.x(run.instant)) cy=(y(at - run.instant)) r="1.5" fill=(colour) {}
            }
        }
    }
}
