//! Backups: the state at one log index, with the history up to it, streamed while jobs go on firing.

use std::io::{self, BufWriter, Write};

use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::sync::mpsc;
use tokio_stream::wrappers::ReceiverStream;

use super::error::ClusterError;
use super::member::Cluster;
use crate::archive;
use crate::raft::codec;

const PIECE_BYTES: usize = 512 << 10;

type Piece = Result<Bytes, ClusterError>;

impl Cluster {
    /// The pieces of one file. A file that lacks the last of them is refused by `schedd restore`.
    pub async fn backup(&self) -> Result<BoxStream<'static, Piece>, ClusterError> {
        self.read().await?;
        if !self.0.history.gaps().is_empty() {
            return Err(ClusterError::HistoryIncomplete);
        }
        let machine = self.0.machine.clone();
        let (pieces, stream) = mpsc::channel(2);
        tokio::task::spawn_blocking(move || {
            let write = || {
                let (applied, chunks) = machine.with_history()?;
                let out = BufWriter::with_capacity(PIECE_BYTES, Pieces(&pieces));
                let mut writer =
                    archive::Writer::begin(out, &codec::encode_meta(&applied.meta), &applied.state)?;
                for chunk in chunks {
                    writer.history(&chunk?)?;
                }
                anyhow::Ok(writer.finish()?)
            };
            if let Err(error) = write() {
                let _ =
                    pieces.blocking_send(Err(ClusterError::Failed(format!("the backup failed: {error:#}"))));
            }
        });
        Ok(ReceiverStream::new(stream).boxed())
    }
}

struct Pieces<'a>(&'a mpsc::Sender<Piece>);

impl Write for Pieces<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let piece = &bytes[..bytes.len().min(PIECE_BYTES)];
        self.0.blocking_send(Ok(Bytes::copy_from_slice(piece))).map_err(|_| io::ErrorKind::BrokenPipe)?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
