//! SCRAM, ACLs and quotas, as state machines.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::acl::{ALLOW, DENY, LITERAL, PREFIXED};
use super::quota::{Account, Direction};
use super::scram::{Credential, Hash, Opening, Prover, WRONG};
use super::*;

fn acl(name: &str, pattern: i8, operation: Operation, permission: i8) -> Acl {
    let (resource, operation) = (Resource::Topic as i8, operation as i8);
    let (name, principal, host) = (name.into(), "User:a".into(), "*".into());
    Acl { resource, name, pattern, principal, host, operation, permission }
}

fn ask(acls: &Acls, operation: Operation, name: &str) -> Option<bool> {
    let asker = Asker { principal: "User:a", address: [10, 0, 0, 1].into() };
    acls.allows(asker, operation, Resource::Topic, name)
}

#[test]
fn the_search_for_prefixes_agrees_with_a_look_at_every_acl() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let word = |rng: &mut fastrand::Rng| -> String {
            (0..rng.usize(1..5)).map(|_| ['a', 'b', 'é', 'è'][rng.usize(..4)]).collect()
        };
        let mut acls = Acls::default();
        for _ in 0..rng.usize(..30) {
            let permission = if rng.u8(..5) == 0 { DENY } else { ALLOW };
            let one = acl(&word(&mut rng), rng.i8(LITERAL..=PREFIXED), Operation::Read, permission);
            if rng.u8(..4) == 0 { acls.remove(&one) } else { acls.insert(&one) }
        }
        assert_eq!(acls.count(), acls.all().len());
        for name in (0..50).map(|_| word(&mut rng)) {
            let covers = |it: &Acl| {
                *it.name == name || (it.pattern == PREFIXED && name.starts_with(&*it.name))
            };
            let expected =
                acls.all().into_iter().filter(covers).map(|it| it.permission == ALLOW).min();
            assert_eq!(ask(&acls, Operation::Read, &name), expected, "seed {seed}, {name}");
        }
    }
}

#[test]
fn leave_to_write_is_leave_to_describe_but_a_denial_implies_nothing() {
    let mut acls = Acls::default();
    acls.insert(&acl("*", LITERAL, Operation::Write, ALLOW));
    acls.insert(&acl("t", LITERAL, Operation::Write, DENY));
    let answers =
        [Operation::Write, Operation::Describe, Operation::Read].map(|it| ask(&acls, it, "t"));
    assert_eq!(answers, [Some(false), Some(true), Some(false)]);
}

#[test]
fn a_host_is_compared_as_an_address() {
    let mut acls = Acls::default();
    acls.insert(&Acl { host: "10.0.0.2".into(), ..acl("t", LITERAL, Operation::All, ALLOW) });
    assert_eq!(ask(&acls, Operation::Read, "t"), Some(false));
    acls.insert(&Acl {
        host: "::ffff:10.0.0.1".into(),
        ..acl("t", LITERAL, Operation::All, ALLOW)
    });
    assert_eq!(ask(&acls, Operation::Read, "t"), Some(true));
}

/// The exchange is the example in RFC 7677.
#[test]
fn the_client_gives_the_proof_of_the_standard() {
    let prover = Prover::new(Hash::Sha256, "user", "rOprNGfwEbeRWgbNEkqO".into());
    let challenge =
        "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
    let (proof, reply) = prover.prove(challenge.as_bytes(), b"pencil").unwrap();
    assert!(proof.ends_with(",p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="), "{proof}");
    assert_eq!(reply, "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=");
}

#[test]
fn only_the_right_password_for_this_very_challenge_passes() {
    for hash in Hash::ALL {
        let prover = Prover::new(hash, "a,b=c", "nonce".into());
        let first = prover.opening();
        let opening = Opening::parse(first.as_bytes()).unwrap();
        assert_eq!(opening.user, "a,b=c");
        let credential = Credential::from_password(hash, b"right", b"salt", 4096);
        let (message, challenge) = opening.challenge(hash, credential.clone(), b"first");
        let (proof, reply) = prover.prove(message.as_bytes(), b"right").unwrap();
        assert_eq!(challenge.judge(proof.as_bytes()), Ok(reply));
        assert!(opening.challenge(hash, credential, b"other").1.judge(proof.as_bytes()).is_err());

        let (wrong, _) = prover.prove(message.as_bytes(), b"wrong").unwrap();
        let (signed, _) = proof.rsplit_once("p=").unwrap();
        let decoy = opening.challenge(hash, Users::default().decoy(hash, "a", b"key"), b"first").1;
        for bad in
            [wrong, format!("{signed}p="), format!("{signed}p={}", BASE64_STANDARD.encode([0; 64]))]
        {
            assert_eq!(challenge.judge(bad.as_bytes()), Err(WRONG));
            assert_eq!(decoy.judge(bad.as_bytes()), Err(WRONG));
        }
    }
}

#[test]
fn nobody_logs_in_as_one_user_to_act_as_another() {
    assert!(Login::from_plain(b"a\0a\0p").is_ok() && Login::from_plain(b"admin\0a\0p").is_err());
    assert!(
        Opening::parse(b"n,a=a,n=a,r=1").is_ok() && Opening::parse(b"n,a=admin,n=a,r=1").is_err()
    );
}

#[test]
fn a_file_of_users_is_read_as_people_save_it() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}# Users\r\n\r\n admin = a=b c \r\n").unwrap();
    let users = FileUsers::parse(&crate::io::text::read(file.path(), 100).unwrap()).unwrap();
    assert!(users.has_password("admin", "a=b c") && !users.has_password("admin", "a"));
    for (text, line) in
        [("\nadmin", 2), ("a=\"p\"", 1), ("a=", 1), ("a=p\na=q", 2), ("a=p\rb=q", 1)]
    {
        assert_eq!(FileUsers::parse(text).err().unwrap().0, line, "{text:?}");
    }
}

#[test]
fn decoys_have_each_kind_of_salt_as_often_as_users_do_and_few_change_with_a_new_user() {
    let mut users = Users::default();
    let mut add = |name: usize, salt: &[u8], iterations| {
        let credentials = vec![Credential::new(Hash::Sha256, b"salted", salt, iterations)];
        users.set(&User { name: name.to_string().into(), credentials });
        Vec::from_iter((0..400).map(|it| users.decoy(Hash::Sha256, &format!("x{it}"), b"key")))
    };
    (0..5).for_each(|name| drop(add(name, &[200; 32], 8192)));
    let before = (5..20).map(|name| add(name, b"1fz3k0q8w7n2m5x9c4v6b1h0jd", 4096)).last().unwrap();
    let rare = Vec::from_iter(before.iter().filter(|it| it.iterations == 8192));
    assert!((70..130).contains(&rare.len()) && rare.iter().all(|it| it.salt.len() == 32));
    let after = add(20, &[200; 32], 8192);
    assert!(before.iter().zip(after).filter(|(was, is)| *was != is).count() < 40);
}

#[test]
fn plain_takes_neither_of_two_passwords_when_it_is_not_known_which_is_newer() {
    let decoys = Hash::ALL.map(|hash| Users::default().decoy(hash, "a", b"key"));
    let mut stored = [(Hash::Sha256, b"one"), (Hash::Sha512, b"two")]
        .map(|(hash, password)| Credential::from_password(hash, password, b"salt", 4096));
    let fits = |stored: &[Credential]| [b"one", b"two"].map(|it| fits_plain(stored, &decoys, it));
    assert_eq!([fits(&stored), fits(&[])], [[false; 2]; 2]);
    stored[0].is_superseded = true;
    assert_eq!(fits(&stored), [false, true]);
}

#[test]
fn the_most_particular_quota_holds_and_a_default_is_not_shared() {
    let mut quotas = Quotas::default();
    let mut set = |user: Option<&str>, client_id: Option<&str>, produce_rate| {
        let (user, client_id) = (user.map(Into::into), client_id.map(Into::into));
        quotas.set(&Quota::new((user, client_id), [produce_rate, 0, 0]));
        quotas.find(&"u".into(), &"c".into(), Direction::Produce)
    };
    let (user, id) = (Some("u".into()), Some("c".into()));
    assert_eq!(set(None, Some(""), 1), Some((1, (None, id.clone()))));
    assert_eq!(set(Some(""), None, 2), Some((2, (user.clone(), None))));
    assert_eq!(set(None, Some("c"), 3), Some((2, (user.clone(), None))));
    assert_eq!(set(Some("u"), Some(""), 4), Some((4, (user.clone(), id))));
    assert_eq!(set(Some("u"), Some(""), 0), Some((2, (user, None))));
}

#[test]
fn a_client_may_run_a_second_ahead_of_its_rate_and_saves_up_no_more() {
    let (account, at) = (Account::default(), Duration::from_secs);
    assert_eq!(account.charge(100, 100, at(50)), at(0));
    assert_eq!(account.charge(300, 100, at(50)), at(3));
    assert!(!account.is_paid_up(at(53)) && account.is_paid_up(at(54)));
    assert_eq!(account.charge(200, 100, at(90)), at(1));
}
