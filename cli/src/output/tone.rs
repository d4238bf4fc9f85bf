//! Colour, which is used on a terminal only and never carries meaning that the words do not.

use std::io::{self, IsTerminal};

use clap::builder::styling::{AnsiColor, Style};
use comfy_table::{Attribute, Color};

#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Busy,
    Warning,
    Bad,
}

impl Tone {
    /// The tone of a state, an outcome or a role.
    pub fn of(state: &str) -> Tone {
        match state {
            "succeeded" | "active" | "leader" => Tone::Good,
            "running" | "learner" => Tone::Busy,
            "waiting" | "paused" | "skipped" | "drained" | "stopping" | "candidate" => Tone::Warning,
            "failed" | "failing" | "missed" | "lost" | "timed out" | "abandoned" => Tone::Bad,
            "unreachable" | "disconnected" | "expired" => Tone::Bad,
            "cancelled" | "finished" => Tone::Faint,
            _ => Tone::Plain,
        }
    }

    pub fn on_stdout(self, text: &str) -> String {
        self.paint(text, is_wanted(&io::stdout()))
    }

    pub fn on_stderr(self, text: &str) -> String {
        self.paint(text, is_wanted(&io::stderr()))
    }

    fn paint(self, text: &str, wanted: bool) -> String {
        let style = match self {
            _ if !wanted => Style::new(),
            Tone::Plain => Style::new(),
            Tone::Strong => Style::new().bold(),
            Tone::Faint => Style::new().dimmed(),
            Tone::Good => AnsiColor::Green.on_default(),
            Tone::Busy => AnsiColor::Cyan.on_default(),
            Tone::Warning => AnsiColor::Yellow.on_default(),
            Tone::Bad => AnsiColor::Red.on_default(),
        };
        format!("{style}{text}{style:#}")
    }

    pub(super) fn apply(self, cell: comfy_table::Cell) -> comfy_table::Cell {
        match self {
            Tone::Plain => cell,
            Tone::Strong => cell.add_attribute(Attribute::Bold),
            Tone::Faint => cell.add_attribute(Attribute::Dim),
            Tone::Good => cell.fg(Color::DarkGreen),
            Tone::Busy => cell.fg(Color::DarkCyan),
            Tone::Warning => cell.fg(Color::DarkYellow),
            Tone::Bad => cell.fg(Color::DarkRed),
        }
    }
}

pub(super) fn is_wanted(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
