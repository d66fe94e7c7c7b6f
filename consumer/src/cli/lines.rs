//! JSON Lines from a file or standard input, in bounded memory. The input is checked whole before
//! any of it is used, so a bad line changes nothing.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::DeserializeOwned;

use crate::{Error, Result};

/// Twice the largest message, which leaves room for spaces and escapes.
const LONGEST_LINE: u64 = 32 << 20;

/// Passes every line to `check`, and then returns the lines again, from a private copy.
pub(super) fn checked<T: DeserializeOwned>(
    path: &Path,
    check: &mut dyn FnMut(T) -> Result<()>,
) -> Result<impl Iterator<Item = Result<T>> + use<T>> {
    let (name, input): (_, Box<dyn Read>) = if path == "-" {
        ("standard input".into(), Box::new(io::stdin()))
    } else {
        let name = path.display().to_string();
        let file = File::open(path).map_err(|error| Error::new(format!("{name}: {error}")))?;
        (name, Box::new(file))
    };
    let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
    let mut copy = BufWriter::new(tempfile::tempfile()?);
    for (index, line) in lines(text).enumerate() {
        let mut take = |line: String| {
            if !line.trim().is_empty() {
                check(parse(&line)?)?;
                writeln!(copy, "{}", line.trim())?;
            }
            Ok(())
        };
        let number = index + 1;
        line.and_then(&mut take)
            .map_err(|why| Error::new(format!("{name}, line {number}: {why}")))?;
    }
    let mut copy = copy.into_inner().map_err(Error::new)?;
    copy.rewind()?;
    Ok(lines(copy).map(|line| parse(&line?)))
}

/// A line ends with LF, CRLF or CR.
fn lines(text: impl Read) -> impl Iterator<Item = Result<String>> {
    let mut text = BufReader::new(text);
    let read = move || {
        let mut line = String::new();
        Some(match text.by_ref().take(LONGEST_LINE).read_line(&mut line) {
            Ok(0) => return None,
            Ok(read) if (read as u64) < LONGEST_LINE => {
                line.trim_end().split('\r').map(|it| Ok(it.into())).collect()
            }
            Ok(_) => vec![Err(Error::new(format!("it is longer than {LONGEST_LINE} bytes")))],
            Err(error) => vec![Err(error.into())],
        })
    };
    std::iter::from_fn(read).flatten()
}

fn parse<T: DeserializeOwned>(line: &str) -> Result<T> {
    if !line.trim().starts_with('{') {
        return Err(Error::new(
            "each line must be one JSON object, with no array, comment or fence around it",
        ));
    }
    serde_json::from_str(line.trim())
        .map_err(|error| Error::new(error.to_string().replace(" at line 1 column ", " at column ")))
}
