//! What stands between the parentheses of `#[task(..)]`.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote, quote_spanned};
use syn::parse::Parser;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Expr, ExprLit, Lit, LitStr, Meta, Result, Token};

/// Each of these is also a method of `huey::Options`.
const PLAIN: [&str; 5] = ["queue", "priority", "retries", "retry_backoff", "retry_jitter"];
const DURATIONS: [&str; 6] =
    ["retry_delay", "retry_max_delay", "timeout", "expires", "keep", "keep_failed"];
const OTHERS: [&str; 5] = ["name", "aliases", "cron", "tz", "every"];

#[derive(Default)]
pub struct Settings {
    pub name: Option<LitStr>,
    pub aliases: Vec<LitStr>,
    /// Calls to chain onto `huey::Options::new()`.
    pub options: Vec<TokenStream>,
    cron: Option<LitStr>,
    zone: Option<LitStr>,
    every: Option<TokenStream>,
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
        match &settings {
            Self { cron: Some(cron), every: Some(_), .. } => {
                Err(Error::new_spanned(cron, "a task takes `cron` or `every`, not both"))
            }
            Self { cron: None, zone: Some(zone), .. } => {
                Err(Error::new_spanned(zone, "`tz` needs `cron` beside it"))
            }
            _ => Ok(settings),
        }
    }

    fn set(&mut self, key: &str, meta: &Meta) -> Result<()> {
        let mut known = PLAIN.into_iter().chain(DURATIONS).chain(OTHERS);
        if !known.clone().any(|name| name == key) {
            let all = known.clone().collect::<Vec<_>>().join(", ");
            let message = match known.find(|name| strsim::damerau_levenshtein(name, key) <= 3) {
                Some(near) => format!("#[task] has no option `{key}` (did you mean `{near}`?)"),
                None => format!("#[task] has no option `{key}`; it has {all}"),
            };
            return Err(Error::new_spanned(meta.path(), message));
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
            "cron" => self.cron = Some(text(value)?),
            "tz" => self.zone = Some(text(value)?),
            "every" => self.every = Some(duration(value, 1)?),
            _ => {
                let value =
                    if PLAIN.contains(&key) { plain(key, value)? } else { duration(value, 0)? };
                self.options.push(quote_spanned!(value.span()=> .#method(#value)));
            }
        }
        Ok(())
    }

    pub fn is_periodic(&self) -> bool {
        self.cron.is_some() || self.every.is_some()
    }

    /// An `Option<huey::internal::Period>`.
    pub fn period(&self) -> TokenStream {
        let (some, period) =
            (quote!(::core::option::Option::Some), quote!(::huey::internal::Period));
        let zone = self.zone.as_ref().map_or("UTC".into(), LitStr::value);
        match (&self.cron, &self.every) {
            (Some(cron), _) => quote!(#some(#period::Cron(#cron, #zone))),
            (_, Some(every)) => quote!(#some(#period::Every(#every))),
            _ => quote!(::core::option::Option::None),
        }
    }
}

fn literal(value: &Expr) -> Option<&Lit> {
    match value {
        Expr::Lit(ExprLit { lit, .. }) => Some(lit),
        // What a `macro_rules!` passes on.
        Expr::Group(group) => literal(&group.expr),
        _ => None,
    }
}

fn text(value: &Expr) -> Result<LitStr> {
    match literal(value) {
        Some(Lit::Str(text)) => Ok(text.clone()),
        _ => Err(Error::new_spanned(value, "this must be text in double quotes")),
    }
}

fn name(value: &Expr) -> Result<LitStr> {
    let name = text(value)?;
    if (1..=200).contains(&name.value().len()) && !name.value().contains(char::is_control) {
        return Ok(name);
    }
    Err(Error::new_spanned(value, "a name has 1 to 200 bytes and no control characters"))
}

/// A literal of the right sort, or any other expression for the compiler to check.
fn plain(key: &str, value: &Expr) -> Result<TokenStream> {
    match (key, literal(value)) {
        ("queue", Some(_)) => Ok(name(value)?.into_token_stream()),
        ("retry_backoff" | "retry_jitter", Some(Lit::Int(factor))) => Ok(quote!(#factor as f64)),
        ("retry_backoff" | "retry_jitter", Some(Lit::Float(_))) | (_, Some(Lit::Int(_)) | None) => {
            Ok(quote!(#value))
        }
        ("retry_backoff" | "retry_jitter", _) => {
            Err(Error::new_spanned(value, format!("`{key}` takes a number")))
        }
        _ => Err(Error::new_spanned(value, format!("`{key}` takes a whole number"))),
    }
}

/// `"90s"`, bare seconds, or a constant `Duration`.
fn duration(value: &Expr, least_seconds: u64) -> Result<TokenStream> {
    let written = match literal(value) {
        Some(Lit::Str(text)) => text.value(),
        Some(number) => number.to_token_stream().to_string(),
        None => return Ok(quote!(#value)),
    };
    let parsed = humantime::parse_duration(&written).or_else(|_| {
        humantime::parse_duration(&format!("{}s", written.parse::<f64>().unwrap_or(-1.0)))
    });
    match parsed.map(|parsed| (parsed.as_secs(), parsed.subsec_nanos())) {
        Ok((seconds, _)) if seconds < least_seconds => {
            Err(Error::new_spanned(value, format!("this must be at least {least_seconds}s")))
        }
        Ok((seconds, nanos)) => Ok(quote!(::core::time::Duration::new(#seconds, #nanos))),
        Err(_) => {
            let message =
                format!("{written:?} is not a duration such as \"500ms\", \"30s\" or \"2h\"");
            Err(Error::new_spanned(value, message))
        }
    }
}
