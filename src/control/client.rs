use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde::de::DeserializeOwned;

use super::{LabFolder, Progress, Reply, Request};
use crate::error::{Context, Error, Result};

/// The connection that waits for an answer, and whether the process has stopped waiting for any.
static WAITING: parking_lot::Mutex<(Option<UnixStream>, bool)> = parking_lot::Mutex::new((None, false));

pub struct Client {
    pub stream: UnixStream,
    supervisor_gone: Error,
}

impl Client {
    pub fn connect(lab: &LabFolder) -> Result<Self> {
        let stream = UnixStream::connect(lab.socket()).map_err(|_| lab.supervisor_gone())?;
        Ok(Self { stream, supervisor_gone: lab.supervisor_gone() })
    }

    /// For a caller that shows no progress.
    pub fn query<T: DeserializeOwned>(lab: &LabFolder, request: &Request) -> Result<T> {
        Self::connect(lab)?.ask(request, drop)
    }

    /// Makes the present and all later questions fail.
    pub fn abandon() {
        let mut waiting = WAITING.lock();
        waiting.1 = true;
        waiting.0.take().map(|stream| stream.shutdown(std::net::Shutdown::Read));
    }

    pub fn is_abandoned() -> bool {
        WAITING.lock().1
    }

    /// Closing the connection early tells the supervisor to give the request up.
    pub fn ask<T: DeserializeOwned>(self, request: &Request, on_progress: impl FnMut(Progress)) -> Result<T> {
        WAITING.lock().0 = self.stream.try_clone().ok();
        let is_wanted = !Self::is_abandoned() || matches!(request, Request::Stop);
        let answer = if is_wanted { self.exchange(request, on_progress) } else { Err(self.supervisor_gone) };
        WAITING.lock().0 = None;
        answer
    }

    fn exchange<T: DeserializeOwned>(mut self, request: &Request, mut on_progress: impl FnMut(Progress)) -> Result<T> {
        let line = serde_json::to_string(request).context("encode a request")? + "\n";
        self.stream.write_all(line.as_bytes()).map_err(|_| self.supervisor_gone.clone())?;
        for line in BufReader::new(&self.stream).lines().map_while(std::io::Result::ok) {
            match serde_json::from_str(&line).context("read the supervisor's reply")? {
                Reply::Progress(progress) => on_progress(progress),
                Reply::Done(result) => return Ok(result),
                Reply::Failed(error) => return Err(error),
            }
        }
        Err(self.supervisor_gone)
    }
}
