use super::*;

fn sealer(instance: &str, secrets: &[&str], sealing: SealOptions) -> Sealer {
    let secrets = Some(secrets.iter().map(|secret| secret.as_bytes().to_vec()).collect());
    Sealer::new(instance, &SealOptions { secrets, ..sealing }).unwrap()
}

fn signing(instance: &str, secret: &str) -> Sealer {
    sealer(instance, &[secret], SealOptions::default())
}

#[test]
fn no_changed_or_cut_envelope_opens() {
    for (encrypts, compresses) in [(false, false), (true, false), (false, true), (true, true)] {
        let sealer = sealer(
            "app",
            &["secret"],
            SealOptions { encrypts, compresses, ..SealOptions::default() },
        );
        let parts = [&b"header"[..], &[b'a'; 600]];
        let sealed = sealer.seal(&[b"id"], &parts);
        let [header, arguments] = sealer.open(&[b"id"], &sealed).unwrap();
        assert_eq!([header.of(&sealed), arguments.of(&sealed)], parts);
        assert_eq!(sealed.len() < 600, compresses);
        for at in 0..sealed.len() {
            assert!(sealer.open::<2>(&[b"id"], &sealed[..at]).is_err());
            for bit in 0..8 {
                let mut changed = sealed.clone();
                changed[at] ^= 1 << bit;
                let refusal = sealer.open::<2>(&[b"id"], &changed).err().unwrap();
                assert!(
                    !matches!(refusal, OpenError::Newer(_)),
                    "a forgery must not pass for newer"
                );
            }
        }
    }
}

#[test]
fn a_signature_is_bound_to_the_secret_the_instance_and_each_field() {
    let sealed = signing("app", "secret").seal(&[b"ab", b"c"], &[b""]);
    let open = |sealer: Sealer, bound: [&[u8]; 2]| sealer.open::<1>(&bound, &sealed).err();
    assert_eq!(open(signing("app", "secret"), [b"ab", b"c"]), None);
    assert_eq!(open(signing("app", "other"), [b"ab", b"c"]), Some(OpenError::Forged));
    assert_eq!(open(signing("other", "secret"), [b"ab", b"c"]), Some(OpenError::Forged));
    assert_eq!(open(signing("app", "secret"), [b"a", b"bc"]), Some(OpenError::Forged));
}

#[test]
fn added_parts_are_passed_over_and_a_newer_version_is_named() {
    let plain = Sealer::default();
    let mut sealed = plain.seal(&[], &[b"one", b"added later"]);
    assert_eq!(plain.open::<1>(&[], &sealed).unwrap()[0].of(&sealed), b"one");
    assert_eq!(plain.open::<3>(&[], &sealed).err(), Some(OpenError::Malformed));
    sealed[1] = 3;
    assert_eq!(plain.open::<1>(&[], &sealed).err(), Some(OpenError::Newer(3)));
}

#[test]
fn encryption_never_repeats_itself_and_needs_the_secret() {
    let hiding = sealer("app", &["old"], SealOptions { encrypts: true, ..SealOptions::default() });
    let [one, two] = [(); 2]
        .map(|()| hiding.seal_with_summary(Version::First, &[], &[b"text"], || b"gist".into()));
    assert_ne!(one, two);
    assert_eq!(summary(&one), b"gist");
    assert_eq!(Sealer::default().open::<1>(&[], &one).err(), Some(OpenError::Encrypted));
    let rotated = sealer("app", &["new", "old"], SealOptions::default());
    assert_eq!(rotated.open::<1>(&[], &one).unwrap()[0].of(&one), b"text");
}

#[test]
fn nothing_expands_past_the_limit() {
    use std::io::Write;

    let size = crate::format::payload::MAX_PAYLOAD_BYTES + 1;
    let length = (size as u32).to_be_bytes().to_vec();
    let mut bomb = flate2::write::DeflateEncoder::new(length, flate2::Compression::fast());
    bomb.write_all(&vec![0; size]).unwrap();
    let sealed = framed(&[MAGIC, LATEST_VERSION, COMPRESSED], &[b"", &bomb.finish().unwrap()]);
    assert_eq!(Sealer::default().open::<1>(&[], &sealed).err(), Some(OpenError::Malformed));
}
