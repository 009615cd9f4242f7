//! A status that stops claiming to be current when its updates stop.
//!
//! A front end that has been reloaded, or has restarted its kernel, no longer applies updates to
//! the displays that it has. A kernel that was killed sends none. So a display says when its status
//! was true, and only a short CSS animation, which each update restarts, shows it as current.

use std::time::Duration;

use jiff::Timestamp;
use kale_page::{Html, html};

/// How often a display must be updated, even if nothing has changed.
pub const HEARTBEAT: Duration = Duration::from_secs(4);
/// JupyterLab removes this from an untrusted notebook, which leaves the expired form.
const STYLE: &str = "<style>
.kale-current { display: block !important; height: 0; visibility: hidden; animation: kale-show 12s }
.kale-expired { animation: kale-hide 12s }
@keyframes kale-show { from, to { height: auto; visibility: visible } }
@keyframes kale-hide { from, to { height: 0; visibility: hidden } }
.kale-current, .kale-expired { overflow: hidden }
</style>";

pub fn now() -> String {
    Timestamp::now().strftime("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// Shows `current` for a few heartbeats, and then `expired`.
pub fn expiring(current: Html, expired: Html) -> Html {
    html!(
        "{}<div class='kale-current' style='display: none'>{}</div><div class='kale-expired'>{}</div>",
        Html::trusted(STYLE),
        current,
        expired
    )
}
