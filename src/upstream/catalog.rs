//! Identifies the catalog behind a member.

use std::fmt;
use std::time::Duration;

use super::connection::{Connection, with_timeout};
use super::probe::ProbeResult;
use crate::hms::fields::database;
use crate::hms::{Dialect, calls, is_database_error};
use crate::thrift::{Encoding, Message, ReadError};

const IDENTIFY_TIMEOUT: Duration = Duration::from_mins(1);

/// A part is `None` if the member does not report it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct CatalogId {
    database_uuid: Option<String>,
    /// The location of the database `default`. Hive 2.3 has no UUID, so this is compared instead.
    default_location: Option<String>,
    /// One database can hold several catalogs, and a call that names none gets this one.
    default_catalog: String,
}

impl CatalogId {
    #[cfg(test)]
    pub fn from_uuid(uuid: Option<&str>) -> Self {
        let database_uuid = uuid.map(String::from);
        Self { database_uuid, default_location: None, default_catalog: "hive".into() }
    }

    /// Returns `None` if database errors prevent the identification.
    pub async fn fetch(
        connection: &mut Connection,
        probe: &ProbeResult,
    ) -> Result<Option<Self>, ReadError> {
        with_timeout(IDENTIFY_TIMEOUT, "catalog identification timeout", async {
            let mut database_uuid = None;
            if probe.profile.dialect > Dialect::Hive2 {
                let reply = connection.send_call(&calls::get_database_uuid(probe.encoding)).await?;
                database_uuid = parse_uuid(&reply);
            }
            let reply = connection.send_call(&calls::get_default_database(probe.encoding)).await?;
            if database_uuid.is_none() && is_database_error(&reply) {
                return Ok(None);
            }
            let default_location = parse_location(&reply);
            let default_catalog = probe.profile.default_catalog.clone();
            Ok(Some(Self { database_uuid, default_location, default_catalog }))
        })
        .await
    }

    /// False only if a part that both have proves the catalogs different.
    pub fn matches(&self, other: &Self) -> bool {
        let uuids = self.database_uuid.as_ref().zip(other.database_uuid.as_ref());
        let locations = self.default_location.as_ref().zip(other.default_location.as_ref());
        self.default_catalog == other.default_catalog
            && uuids.or(locations).is_none_or(|(left, right)| left == right)
    }

    /// Takes the parts that `self` lacks from `older`.
    pub fn merge(self, older: Option<Self>) -> Self {
        let Some(older) = older else { return self };
        Self {
            database_uuid: self.database_uuid.or(older.database_uuid),
            default_location: self.default_location.or(older.default_location),
            ..self
        }
    }

    pub fn identifies_database(&self) -> bool {
        self.database_uuid.is_some() || self.default_location.is_some()
    }

    /// Builds the call whose reply `is_contradicted_by` takes.
    pub fn build_confirmation_call(&self, encoding: Encoding) -> Option<Message> {
        match (&self.database_uuid, &self.default_location) {
            (Some(_), _) => Some(calls::get_database_uuid(encoding)),
            (None, Some(_)) => Some(calls::get_default_database(encoding)),
            (None, None) => None,
        }
    }

    pub fn is_contradicted_by(&self, reply: &Message) -> bool {
        let (expected, actual) = match &self.database_uuid {
            Some(_) => (&self.database_uuid, parse_uuid(reply)),
            None => (&self.default_location, parse_location(reply)),
        };
        actual.is_some() && actual != *expected
    }
}

fn parse_uuid(reply: &Message) -> Option<String> {
    Some(reply.get_return_value()?.as_str()?.to_owned())
}

fn parse_location(reply: &Message) -> Option<String> {
    Some(reply.get_return_value()?.field(database::LOCATION)?.as_str()?.to_owned())
}

impl fmt::Display for CatalogId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "catalog {:?}", self.default_catalog)?;
        if let Some(uuid) = &self.database_uuid {
            write!(f, ", database UUID {uuid:?}")?;
        }
        match &self.default_location {
            Some(location) => write!(f, ", default location {location:?}"),
            None => Ok(()),
        }
    }
}
