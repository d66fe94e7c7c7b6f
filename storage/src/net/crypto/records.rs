//! Encrypting and decrypting records, as RFC 8446 has it for TLS 1.3, and RFCs 5288 and 7905 for 1.2.

use ring::aead::{self, Aad, Algorithm, LessSafeKey, MAX_TAG_LEN as TAG, UnboundKey};
use rustls::crypto::cipher::{
    AeadKey, InboundOpaqueMessage, InboundPlainMessage, Iv, KeyBlockShape, MessageDecrypter,
    MessageEncrypter, NONCE_LEN, Nonce, OutboundOpaqueMessage, OutboundPlainMessage,
    PrefixedPayload, Tls12AeadAlgorithm, Tls13AeadAlgorithm, UnsupportedOperationError,
    make_tls12_aad, make_tls13_aad,
};
use rustls::{ConnectionTrafficSecrets, ContentType, Error, ProtocolVersion};

/// The most bytes of plain text in one record.
const MAX_RECORD_BYTES: usize = 1 << 14;

type Secrets = Result<ConnectionTrafficSecrets, UnsupportedOperationError>;

pub(super) struct Aead(pub &'static Algorithm);

/// The key and initialisation vector of one direction.
struct Cipher {
    key: LessSafeKey,
    iv: Iv,
}

impl Aead {
    /// The parts of `iv` are joined, and filled up with zeros.
    fn cipher(&self, key: &AeadKey, iv: &[&[u8]]) -> Cipher {
        let key = UnboundKey::new(self.0, key.as_ref()).expect("rustls asked for the key's length");
        let mut iv = iv.concat();
        iv.resize(NONCE_LEN, 0);
        Cipher { key: LessSafeKey::new(key), iv: Iv::copy(&iv) }
    }

    /// In TLS 1.2, an AES-GCM record starts with the last eight bytes of its nonce.
    fn sent_nonce_length(&self) -> usize {
        if self.0 == &aead::CHACHA20_POLY1305 { 0 } else { 8 }
    }
}

impl Cipher {
    /// Encrypts the payload from byte `start` on, and appends the tag.
    fn seal(
        &self,
        nonce: Nonce,
        aad: &[u8],
        payload: &mut PrefixedPayload,
        start: usize,
    ) -> Result<(), Error> {
        let (nonce, text) =
            (aead::Nonce::assume_unique_for_key(nonce.0), &mut payload.as_mut()[start..]);
        let tag = self.key.seal_in_place_separate_tag(nonce, Aad::from(aad), text);
        payload.extend_from_slice(tag.map_err(|_| Error::EncryptError)?.as_ref());
        Ok(())
    }

    /// Checks the tag, decrypts in place, and returns the length of the plain text.
    fn open(&self, nonce: Nonce, aad: &[u8], sealed: &mut [u8]) -> Result<usize, Error> {
        let nonce = aead::Nonce::assume_unique_for_key(nonce.0);
        let text = self.key.open_in_place(nonce, Aad::from(aad), sealed);
        text.map(|text| text.len()).map_err(|_| Error::DecryptError)
    }
}

struct Tls13(Cipher);

impl Tls13AeadAlgorithm for Aead {
    fn encrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageEncrypter> {
        Box::new(Tls13(self.cipher(&key, &[iv.as_ref()])))
    }

    fn decrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageDecrypter> {
        Box::new(Tls13(self.cipher(&key, &[iv.as_ref()])))
    }

    fn key_len(&self) -> usize {
        self.0.key_len()
    }

    fn extract_keys(&self, _: AeadKey, _: Iv) -> Secrets {
        Err(UnsupportedOperationError)
    }
}

impl MessageEncrypter for Tls13 {
    fn encrypt(
        &mut self,
        record: OutboundPlainMessage<'_>,
        number: u64,
    ) -> Result<OutboundOpaqueMessage, Error> {
        let length = self.encrypted_payload_len(record.payload.len());
        let mut payload = PrefixedPayload::with_capacity(length);
        // TLS 1.3 encrypts the record's real type after the text, and labels every record as
        // application data of TLS 1.2.
        payload.extend_from_chunks(&record.payload);
        payload.extend_from_slice(&[record.typ.into()]);
        self.0.seal(Nonce::new(&self.0.iv, number), &make_tls13_aad(length), &mut payload, 0)?;
        Ok(OutboundOpaqueMessage::new(
            ContentType::ApplicationData,
            ProtocolVersion::TLSv1_2,
            payload,
        ))
    }

    fn encrypted_payload_len(&self, text: usize) -> usize {
        text + 1 + TAG
    }
}

impl MessageDecrypter for Tls13 {
    fn decrypt<'a>(
        &mut self,
        mut record: InboundOpaqueMessage<'a>,
        number: u64,
    ) -> Result<InboundPlainMessage<'a>, Error> {
        let aad = make_tls13_aad(record.payload.len());
        let length = self.0.open(Nonce::new(&self.0.iv, number), &aad, &mut record.payload)?;
        record.payload.truncate(length);
        record.into_tls13_unpadded_message()
    }
}

struct Tls12 {
    cipher: Cipher,
    /// How many bytes of its nonce each record starts with.
    sent: usize,
}

impl Tls12AeadAlgorithm for Aead {
    fn encrypter(&self, key: AeadKey, iv: &[u8], extra: &[u8]) -> Box<dyn MessageEncrypter> {
        Box::new(Tls12 { cipher: self.cipher(&key, &[iv, extra]), sent: self.sent_nonce_length() })
    }

    fn decrypter(&self, key: AeadKey, iv: &[u8]) -> Box<dyn MessageDecrypter> {
        Box::new(Tls12 { cipher: self.cipher(&key, &[iv]), sent: self.sent_nonce_length() })
    }

    fn key_block_shape(&self) -> KeyBlockShape {
        let sent = self.sent_nonce_length();
        KeyBlockShape {
            enc_key_len: self.0.key_len(),
            fixed_iv_len: NONCE_LEN - sent,
            explicit_nonce_len: sent,
        }
    }

    fn extract_keys(&self, _: AeadKey, _: &[u8], _: &[u8]) -> Secrets {
        Err(UnsupportedOperationError)
    }
}

impl MessageEncrypter for Tls12 {
    fn encrypt(
        &mut self,
        record: OutboundPlainMessage<'_>,
        number: u64,
    ) -> Result<OutboundOpaqueMessage, Error> {
        let (nonce, length) = (Nonce::new(&self.cipher.iv, number), record.payload.len());
        let mut payload = PrefixedPayload::with_capacity(self.encrypted_payload_len(length));
        payload.extend_from_slice(&nonce.0[NONCE_LEN - self.sent..]);
        payload.extend_from_chunks(&record.payload);
        let aad = make_tls12_aad(number, record.typ, record.version, length);
        self.cipher.seal(nonce, &aad, &mut payload, self.sent)?;
        Ok(OutboundOpaqueMessage::new(record.typ, record.version, payload))
    }

    fn encrypted_payload_len(&self, text: usize) -> usize {
        self.sent + text + TAG
    }
}

impl MessageDecrypter for Tls12 {
    fn decrypt<'a>(
        &mut self,
        mut record: InboundOpaqueMessage<'a>,
        number: u64,
    ) -> Result<InboundPlainMessage<'a>, Error> {
        let length =
            record.payload.len().checked_sub(self.sent + TAG).ok_or(Error::DecryptError)?;
        if length > MAX_RECORD_BYTES {
            return Err(Error::PeerSentOversizedRecord);
        }
        let aad = make_tls12_aad(number, record.typ, record.version, length);
        let (sent, sealed) = record.payload.split_at_mut(self.sent);
        let mut nonce = Nonce::new(&self.cipher.iv, number);
        nonce.0[NONCE_LEN - self.sent..].copy_from_slice(sent);
        self.cipher.open(nonce, &aad, sealed)?;
        Ok(record.into_plain_message_range(self.sent..self.sent + length))
    }
}
