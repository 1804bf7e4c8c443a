//! Decides which catalog the pool serves, and so which members it admits. No I/O.
//!
//! The pool's catalog is the one that its members were admitted with, whether they are up or not.
//! If no member has one, the first available member in `upstream.uris` sets it.

use super::catalog::CatalogId;

/// A snapshot of one member.
pub(super) struct Participant {
    pub admitted_catalog: Option<CatalogId>,
    /// Its first probe is still running, or it is waiting for admission.
    pub is_pending: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Admit,
    /// An earlier member may still set the pool's catalog.
    Wait,
    /// The member at `index` was admitted with a different catalog.
    Reject {
        index: usize,
        admitted_catalog: CatalogId,
    },
}

/// Decides on the member that reports `catalog`, and that follows the first `earlier_count` of
/// `participants`.
pub(super) fn decide_admission(
    catalog: &CatalogId,
    participants: &[Participant],
    earlier_count: usize,
    may_wait: bool,
) -> Admission {
    let mut pool_has_catalog = false;
    for (index, participant) in participants.iter().enumerate() {
        let Some(admitted) = &participant.admitted_catalog else { continue };
        if !admitted.matches(catalog) {
            return Admission::Reject { index, admitted_catalog: admitted.clone() };
        }
        pool_has_catalog |= admitted.identifies_database();
    }
    let must_wait = may_wait
        && !pool_has_catalog
        && catalog.identifies_database()
        && participants[..earlier_count].iter().any(|participant| participant.is_pending);
    if must_wait { Admission::Wait } else { Admission::Admit }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PENDING: Participant = Participant { admitted_catalog: None, is_pending: true };
    const DOWN: Participant = Participant { admitted_catalog: None, is_pending: false };

    fn build_admitted(uuid: Option<&str>) -> Participant {
        Participant { admitted_catalog: Some(CatalogId::from_uuid(uuid)), is_pending: false }
    }

    fn decide_on_last(uuid: Option<&str>, participants: &[Participant]) -> Admission {
        decide_admission(&CatalogId::from_uuid(uuid), participants, participants.len() - 1, true)
    }

    #[test]
    fn a_member_waits_only_for_earlier_pending_members() {
        let catalog = CatalogId::from_uuid(Some("a"));
        assert_eq!(decide_admission(&catalog, &[PENDING, PENDING], 0, true), Admission::Admit);
        assert_eq!(decide_admission(&catalog, &[PENDING, PENDING], 1, true), Admission::Wait);
        assert_eq!(decide_admission(&catalog, &[PENDING, PENDING], 1, false), Admission::Admit);
        assert_eq!(decide_admission(&catalog, &[DOWN, PENDING], 1, true), Admission::Admit);
    }

    #[test]
    fn an_admitted_catalog_decides_without_waiting() {
        let participants = [PENDING, build_admitted(Some("a")), PENDING];
        assert_eq!(decide_on_last(Some("a"), &participants), Admission::Admit);
        let admitted_catalog = CatalogId::from_uuid(Some("a"));
        let expected = Admission::Reject { index: 1, admitted_catalog };
        assert_eq!(decide_on_last(Some("b"), &participants), expected);
    }

    #[test]
    fn an_unidentified_catalog_neither_waits_nor_decides() {
        assert_eq!(decide_on_last(None, &[PENDING, PENDING]), Admission::Admit);
        let participants = [PENDING, build_admitted(None), PENDING];
        assert_eq!(decide_on_last(Some("a"), &participants), Admission::Wait);
    }
}
