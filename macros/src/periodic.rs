//! The options of `#[task(..)]` that make a schedule entry.

use proc_macro2::TokenStream;
use quote::{ToTokens, quote};
use syn::{Error, Expr, Lit, LitStr, Path, Result};

use crate::values::{duration, literal, text};

pub const OPTIONS: [&str; 7] = ["cron", "every", "rrule", "tz", "args", "missed", "jitter"];
pub const FLAGS: [&str; 2] = ["skip_overlap", "from_last_success"];

#[derive(Default)]
pub struct Periodic {
    /// The expression that makes the entry's `huey::Rule`.
    rule: Option<TokenStream>,
    zone: Option<LitStr>,
    pub arguments: Option<Vec<Expr>>,
    /// Calls to chain onto the entry.
    policies: Vec<TokenStream>,
    /// The first option that is valid only together with `cron`, `every` or `rrule`.
    dependent: Option<Path>,
}

impl Periodic {
    pub fn set(&mut self, key: &Path, value: &Expr) -> Result<()> {
        let wrong = |why: String| Error::new_spanned(value, why);
        let rule = match key.to_token_stream().to_string().as_str() {
            "cron" => {
                let line = text(value)?.value();
                let (zone, expression) = huey_cron::split_zone(&line);
                let zone = huey_cron::zone(zone.unwrap_or("UTC")).map_err(wrong)?;
                huey_cron::Cron::parse(expression, zone).map_err(wrong)?;
                Some(quote!(#value))
            }
            "every" => Some(duration(value, 1)?),
            "rrule" => Some(text(value)?.into_token_stream()),
            other => self.set_detail(other, value).map(|()| None)?,
        };
        match rule {
            Some(_) if self.rule.is_some() => {
                return Err(Error::new_spanned(
                    key,
                    "a task takes only one of `cron`, `every` and `rrule`",
                ));
            }
            Some(rule) => self.rule = Some(quote!(::huey::Rule::#key(#rule))),
            None => _ = self.dependent.get_or_insert(key.clone()),
        }
        Ok(())
    }

    fn set_detail(&mut self, key: &str, value: &Expr) -> Result<()> {
        match (key, value, literal(value)) {
            ("tz", ..) => {
                huey_cron::zone(&text(value)?.value())
                    .map_err(|why| Error::new_spanned(value, why))?;
                self.zone = Some(text(value)?);
            }
            ("args", Expr::Tuple(tuple), _) => {
                self.arguments = Some(tuple.elems.iter().cloned().collect())
            }
            ("args", Expr::Paren(single), _) => self.arguments = Some(vec![(*single.expr).clone()]),
            ("args", single, _) => self.arguments = Some(vec![single.clone()]),
            ("missed", _, missed) => {
                let missed = match missed {
                    Some(Lit::Str(text)) if text.value() == "skip" => quote!(Skip),
                    Some(Lit::Str(text)) if text.value() == "once" => quote!(Once),
                    Some(Lit::Int(count)) => quote!(CatchUp(#count)),
                    _ => {
                        return Err(Error::new_spanned(
                            value,
                            "`missed` is \"skip\", \"once\" or how many to catch up",
                        ));
                    }
                };
                self.policies.push(quote!(.missed(::huey::Missed::#missed)));
            }
            _ => {
                let max_delay = duration(value, 0)?;
                self.policies.push(quote!(.jitter(#max_delay)));
            }
        }
        Ok(())
    }

    pub fn set_flag(&mut self, key: &Path) {
        self.dependent.get_or_insert(key.clone());
        self.policies.push(quote!(.#key(true)));
    }

    pub fn check(&self) -> Result<()> {
        match (&self.rule, &self.dependent) {
            (None, Some(key)) => {
                let message = format!(
                    "`{}` needs `cron`, `every` or `rrule` beside it",
                    key.to_token_stream()
                );
                Err(Error::new_spanned(key, message))
            }
            _ => Ok(()),
        }
    }

    pub fn lacks_arguments(&self) -> bool {
        self.rule.is_some() && self.arguments.is_none()
    }

    /// Generates an `Option<fn() -> huey::Entry>`, which is `None` unless the task is periodic.
    pub fn entry(&self, function: &syn::Ident, name: &TokenStream) -> TokenStream {
        let Some(rule) = &self.rule else { return quote!(::core::option::Option::None) };
        let zone = self.zone.iter();
        let policies = &self.policies;
        let arguments = self.arguments.iter().flatten();
        quote!(::core::option::Option::Some(|| {
            ::huey::Entry::new(#name, #function::task(#(#arguments),*), #rule #(.tz(#zone))*) #(#policies)*
        }))
    }
}
