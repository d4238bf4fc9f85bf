//! Line icons on a grid of 16 by 16.

use maud::{Output, ToHtml, html};

#[derive(Clone, Copy)]
pub struct Icon(&'static str);

pub const BELL: Icon = Icon("M4 7a4 4 0 0 1 8 0v2.5l1.5 2.5h-11L4 9.5zM6.5 14.3h3");
pub const CHECK: Icon = Icon("M3 8.5l3.3 3.3L13 4.8");
pub const CHIP: Icon =
    Icon("M4 4h8v8H4zM6.5 1.5V4M9.5 1.5V4M6.5 12v2.5M9.5 12v2.5M1.5 6.5H4M1.5 9.5H4M12 6.5h2.5M12 9.5h2.5");
pub const CLOCK: Icon = Icon("M2 8a6 6 0 1 0 12 0A6 6 0 1 0 2 8M8 4.8V8l2.2 1.5");
pub const CONTRAST: Icon = Icon("M2 8a6 6 0 1 0 12 0A6 6 0 1 0 2 8M8 2v12M8 5.3h5M8 8h6M8 10.7h5");
pub const LEAVE: Icon = Icon("M6.5 2.5H3v11h3.5M7 8h7M11 5l3 3-3 3");
pub const NODES: Icon = Icon("M2.5 2.5h11v4.3h-11zM2.5 9.2h11v4.3h-11zM5 4.65h.1M5 11.35h.1");
pub const OVERVIEW: Icon = Icon("M1.5 8.5h3l2-5.5 3 10 2-4.5h3");
pub const PAPER: Icon = Icon("M3.5 2h9v12h-9zM6 5.3h4M6 8h4M6 10.7h2");
pub const PAUSE: Icon = Icon("M5.5 3.5v9M10.5 3.5v9");
pub const PENCIL: Icon = Icon("M2.5 13.5l.7-3.2L11 2.5 13.5 5l-7.8 7.8z");
pub const PLAY: Icon = Icon("M4.5 3v10L13 8z");
pub const PLUS: Icon = Icon("M8 3v10M3 8h10");
pub const RETRY: Icon = Icon("M13.3 9.5A5.5 5.5 0 1 1 12.5 5M13 2v3.3H9.7");
pub const RUNS: Icon = Icon("M2 4h7M5 8h9M3.5 12h6.5");
pub const SEARCH: Icon = Icon("M2.5 7a4.5 4.5 0 1 0 9 0 4.5 4.5 0 1 0-9 0M10.3 10.3L14 14");
pub const STOP: Icon = Icon("M4 4h8v8H4z");
pub const TRASH: Icon = Icon("M2.5 4.5h11M6 4.5v-2h4v2M4 4.5l.6 9h6.8l.6-9");
pub const WARNING: Icon = Icon("M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5v.1");

impl ToHtml for Icon {
    fn append_html_to(&self, output: &mut Output) {
        output.push(html! { svg.icon viewBox="0 0 16 16" aria-hidden="true" { path d=(self.0) {} } });
    }
}
