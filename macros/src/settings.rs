//! Parses the options between the parentheses of `#[task(..)]`.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, LitStr, Meta, Result, Token};

use crate::combinations;
use crate::periodic::{self, Periodic};
use crate::values::{duration, function, name, plain, text};

/// The options that take a value other than a duration. Each name here, in `DURATIONS` and in
/// `FLAGS` is also a method of `huey::Options`. `values::plain` accepts only a whole number as a
/// literal unless it has a case for the option, so an option that takes text needs a case there.
const PLAIN: &[&str] = &[
    "queue",
    "priority",
    "retries",
    "retry_backoff",
    "retry_jitter",
    "delivery",
    "group",
    "unique_by",
    "unique_key",
    "unique_until",
    "lock",
    "concurrency",
    "rate",
    "limit_by",
    "limit",
    "ordered_by",
    "ordered_key",
    "sequence",
    "fair_by",
    "fair_key",
    "batch",
];
/// The options that take a duration.
const DURATIONS: &[&str] = &[
    "retry_delay",
    "retry_max_delay",
    "timeout",
    "expires",
    "keep",
    "keep_failed",
    "unique_for",
    "unique_max_age",
    "lock_expires",
    "batch_wait",
];
/// The options that are true when they are written without a value. Each also needs a case in
/// `values::plain`, for `option = false`.
const FLAGS: &[&str] = &["unique", "debounce", "pull_forward", "lock_wait", "halt_on_failure"];
/// The settings of the task itself, which a call cannot change.
const OTHERS: [&str; 7] =
    ["name", "aliases", "codec", "batch_by", "middleware", "retry_policy", "typed_error"];

#[derive(Default)]
pub struct Settings {
    pub name: Option<LitStr>,
    pub aliases: Vec<LitStr>,
    pub codec: Option<syn::Path>,
    pub middleware: Vec<Expr>,
    pub retry_policy: Option<Expr>,
    /// Where `typed_error` is written, if it is.
    pub typed_error: Option<Span>,
    pub is_batch: bool,
    pub batch_by: Option<LitStr>,
    /// Calls to chain onto `huey::Options::new()`.
    pub options: Vec<TokenStream>,
    pub periodic: Periodic,
    /// The parameters that options refer to.
    pub named_parameters: Vec<LitStr>,
}

impl Settings {
    pub fn parse(input: TokenStream) -> Result<Self> {
        let mut settings = Self::default();
        let mut seen = Vec::new();
        let metas = Punctuated::<Meta, Token![,]>::parse_terminated.parse2(input)?;
        for meta in &metas {
            let key = meta.path().to_token_stream().to_string();
            if seen.contains(&key) {
                return Err(Error::new_spanned(meta.path(), format!("`{key}` is given twice")));
            }
            settings.set(&key, meta)?;
            seen.push(key);
        }
        combinations::check(&metas)?;
        settings.is_batch = seen.iter().any(|key| key == "batch");
        settings.periodic.check().map(|()| settings)
    }

    fn set(&mut self, key: &str, meta: &Meta) -> Result<()> {
        let known =
            [PLAIN, DURATIONS, FLAGS, &OTHERS, &periodic::OPTIONS, &periodic::FLAGS].concat();
        if !known.contains(&key) {
            let distance = |name: &&&str| strsim::damerau_levenshtein(name, key);
            let message = match known.iter().min_by_key(distance).filter(|near| distance(near) <= 2)
            {
                _ if matches!(key, "tag" | "tags" | "header" | "headers") => {
                    format!(
                        "#[task] has no option `{key}`; set it on a call, with `.{}(..)`",
                        key.trim_end_matches('s')
                    )
                }
                Some(near) => format!("#[task] has no option `{key}` (did you mean `{near}`?)"),
                None => format!(
                    "#[task] has no option `{key}`; `huey::Options` lists those that it has"
                ),
            };
            return Err(Error::new_spanned(meta.path(), message));
        }
        if periodic::FLAGS.contains(&key) {
            let message = format!("write this as just `{key}`");
            self.periodic
                .set_flag(meta.require_path_only().map_err(|_| Error::new_spanned(meta, message))?);
            return Ok(());
        }
        if key == "typed_error" {
            let flag = meta
                .require_path_only()
                .map_err(|_| Error::new_spanned(meta, "write this as just `typed_error`"));
            self.typed_error = Some(flag?.span());
            return Ok(());
        }
        if let (true, Meta::Path(method)) = (FLAGS.contains(&key), meta) {
            self.options.push(quote_spanned!(method.span()=> .#method(true)));
            return Ok(());
        }
        let Meta::NameValue(pair) = meta else {
            return Err(Error::new_spanned(meta, format!("write this as `{key} = ..`")));
        };
        let method = &pair.path;
        let value = &pair.value;
        match key {
            "name" => self.name = Some(name(value)?),
            "codec" => {
                let Expr::Path(codec) = value else {
                    let message = "a codec is a type, such as `codec = huey::MessagePack`";
                    return Err(Error::new_spanned(value, message));
                };
                self.codec = Some(codec.path.clone());
            }
            "middleware" => {
                self.middleware = match value {
                    Expr::Array(array) => {
                        array.elems.iter().map(function).collect::<Result<_>>()?
                    }
                    single => vec![function(single)?],
                };
            }
            "retry_policy" => self.retry_policy = Some(function(value)?),
            "keep" | "keep_failed"
                if text(value)
                    .is_ok_and(|it| ["forever", "for ever"].contains(&it.value().as_str())) =>
            {
                self.options.push(quote!(.#method(::core::time::Duration::MAX)));
            }
            "aliases" => {
                self.aliases = match value {
                    Expr::Array(array) => array.elems.iter().map(name).collect::<Result<_>>()?,
                    single => vec![name(single)?],
                };
            }
            "batch_by" => {
                self.batch_by = Some(name(value)?);
                self.named_parameters.push(name(value)?);
            }
            "unique_by" | "limit_by" | "ordered_by" | "fair_by" => {
                let names = match value {
                    Expr::Array(array) if key == "unique_by" => {
                        array.elems.iter().map(name).collect::<Result<_>>()?
                    }
                    single => vec![name(single)?],
                };
                let list = if key == "unique_by" { quote!([#(#names),*]) } else { quote!(#value) };
                self.options.push(quote!(.#method(#list)));
                self.named_parameters.extend(names);
            }
            _ if periodic::OPTIONS.contains(&key) => self.periodic.set(method, value)?,
            _ => {
                let value =
                    if DURATIONS.contains(&key) { duration(value, 0)? } else { plain(key, value)? };
                self.options.push(quote_spanned!(value.span()=> .#method(#value)));
            }
        }
        Ok(())
    }
}
