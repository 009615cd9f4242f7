//! When each notebook was last asked to run. A request that does not compile leaves no record, so
//! only this shows that the newest record is of an earlier request.

use std::fs;

use jiff::Timestamp;

use super::{History, Record};

/// The directory with a file for each notebook, which holds a timestamp.
const REQUESTS: &str = "requests";

impl History {
    /// Notes that a run of `notebook` is about to be built. Errors are ignored: the run reports a
    /// history that cannot be written.
    pub fn note_request(&self, notebook: &str) {
        let folder = self.root().join(REQUESTS);
        // With no `.kale`, there is no earlier run, and `create_dir` fails.
        let _ = fs::create_dir(&folder);
        let _ = fs::write(folder.join(notebook), Timestamp::now().to_string());
    }

    /// The last request, for `notebook` or for any, if it is later than the start of `newest`. Returns
    /// the name of its notebook.
    pub fn request_after(&self, newest: &Record, notebook: Option<&str>) -> Option<String> {
        let requests = fs::read_dir(self.root().join(REQUESTS)).ok()?.filter_map(|entry| {
            let entry = entry.ok()?;
            let time: Timestamp = fs::read_to_string(entry.path()).ok()?.parse().ok()?;
            Some((time, entry.file_name().into_string().ok()?))
        });
        let (time, name) =
            requests.filter(|(_, name)| notebook.is_none_or(|it| it == name)).max()?;
        (time > newest.started).then_some(name)
    }
}
