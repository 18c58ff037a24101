//! An allocation's stub on the wire.

use serde::Deserialize;

use super::allocation::client_status;
use crate::model::Placement;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Wire {
    #[serde(rename = "ID")]
    id: String,
    client_status: String,
}

impl From<Wire> for Placement {
    fn from(wire: Wire) -> Self {
        Self {
            id: wire.id,
            client_status: client_status(&wire.client_status),
        }
    }
}
