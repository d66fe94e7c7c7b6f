//! What stands between the parentheses of `#[task(..)]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote_spanned};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, LitStr, Meta, Result, Token};

use crate::periodic::{self, Periodic};
use crate::values::{duration, name, plain};

/// Each of these is also a method of `huey::Options`.
const PLAIN: [&str; 5] = ["queue", "priority", "retries", "retry_backoff", "retry_jitter"];
const DURATIONS: [&str; 6] =
    ["retry_delay", "retry_max_delay", "timeout", "expires", "keep", "keep_failed"];
const OTHERS: [&str; 2] = ["name", "aliases"];

#[derive(Default)]
pub struct Settings {
    pub name: Option<LitStr>,
    pub aliases: Vec<LitStr>,
    /// Calls to chain onto `huey::Options::new()`.
    pub options: Vec<TokenStream>,
    pub periodic: Periodic,
}

impl Settings {
    pub fn parse(input: TokenStream) -> Result<Self> {
        let mut settings = Self::default();
        let mut seen = Vec::new();
        for meta in Punctuated::<Meta, Token![,]>::parse_terminated.parse2(input)? {
            let key = meta.path().to_token_stream().to_string();
            if seen.contains(&key) {
                return Err(Error::new_spanned(meta.path(), format!("`{key}` is given twice")));
            }
            settings.set(&key, &meta)?;
            seen.push(key);
        }
        settings.periodic.check().map(|()| settings)
    }

    fn set(&mut self, key: &str, meta: &Meta) -> Result<()> {
        let mut known = PLAIN
            .into_iter()
            .chain(DURATIONS)
            .chain(OTHERS)
            .chain(periodic::OPTIONS)
            .chain(periodic::FLAGS);
        if !known.clone().any(|name| name == key) {
            let all = known.clone().collect::<Vec<_>>().join(", ");
            let message = match known.find(|name| strsim::damerau_levenshtein(name, key) <= 3) {
                Some(near) => format!("#[task] has no option `{key}` (did you mean `{near}`?)"),
                None => format!("#[task] has no option `{key}`; it has {all}"),
            };
            return Err(Error::new_spanned(meta.path(), message));
        }
        if periodic::FLAGS.contains(&key) {
            let message = format!("write this as just `{key}`");
            self.periodic
                .set_flag(meta.require_path_only().map_err(|_| Error::new_spanned(meta, message))?);
            return Ok(());
        }
        let Meta::NameValue(pair) = meta else {
            return Err(Error::new_spanned(meta, format!("write this as `{key} = ..`")));
        };
        let (method, value) = (&pair.path, &pair.value);
        match key {
            "name" => self.name = Some(name(value)?),
            "aliases" => {
                self.aliases = match value {
                    Expr::Array(array) => array.elems.iter().map(name).collect::<Result<_>>()?,
                    one => vec![name(one)?],
                };
            }
            _ if periodic::OPTIONS.contains(&key) => self.periodic.set(method, value)?,
            _ => {
                let value =
                    if PLAIN.contains(&key) { plain(key, value)? } else { duration(value, 0)? };
                self.options.push(quote_spanned!(value.span()=> .#method(#value)));
            }
        }
        Ok(())
    }
}
