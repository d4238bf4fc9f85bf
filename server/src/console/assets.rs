//! The style sheet, the script and the icon, which are part of the binary.

use std::sync::LazyLock;

use axum::extract::Path;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};

const STYLE: &str = concat!(include_str!("assets/frame.css"), include_str!("assets/parts.css"));
const FILES: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", STYLE),
    ("console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

/// A file's address, which changes with the files so that browsers may keep them.
pub fn address(file: &str) -> String {
    static EDITION: LazyLock<u32> =
        LazyLock::new(|| crc32fast::hash(FILES.map(|(_, _, text)| text).concat().as_bytes()));
    format!("/console/assets/{file}?{:08x}", *EDITION)
}

pub async fn serve(Path(file): Path<String>) -> Response {
    match FILES.into_iter().find(|(name, ..)| *name == file) {
        Some((_, content_type, text)) => {
            ([(header::CONTENT_TYPE, content_type), (header::CACHE_CONTROL, "max-age=3600")], text)
                .into_response()
        }
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
