//! Pictures, as inline SVG. Geometry is in attributes, since the content security policy allows no inline style.

pub mod chart;
pub mod graph;
pub mod icon;
pub mod timeline;

/// A share of the width or the height, so that a picture stretches while its text does not.
fn percent(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}
